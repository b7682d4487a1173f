//! Decodes row images into Arrow.
//!
//! Each stored value is turned into what the server would have sent for it, and then goes through the decoder that
//! a scan uses. So both give the same value, and the same error.

mod charset;
mod decimal;
mod format;
mod json;
mod json_diff;
mod reader;

pub(super) use charset::Charsets;
pub(super) use reader::{ImageReader, require_fit};
