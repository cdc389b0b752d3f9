//! The WwCodec derive of whitewater-client.
