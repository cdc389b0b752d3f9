//! The exported forms of the contract, held against what is really sent and answered.

mod forms;
mod traffic;
mod validator;
