//! The Whitewater wire contract as versioned JSON, and its model.
