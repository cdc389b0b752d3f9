//! The ww command line for Whitewater.
