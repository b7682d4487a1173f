//! Queries whose results DataFusion's parser or optimizer could change.

mod clauses;
mod files;
mod keys;
mod nesting;
mod numbers;
mod stream_joins;
mod text_keys;
