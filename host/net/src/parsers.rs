//! The code that reads what work, a proxy or a server sends, exported for the fuzz targets.

pub use crate::broker::grpc::Messages as GrpcMessages;
pub use crate::broker::reply::{check_readable, scrub_head};
pub use crate::broker::request::{ask_plainly, keep_to_http, swap};
pub use crate::broker::websocket::carry as carry_web_socket;
pub use crate::proxy::Proxy;
