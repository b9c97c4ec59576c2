//! Unary gRPC calls, framed by hand so that a case can send any bytes under any encoding.

use std::future::poll_fn;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use tonic::codegen::{Service, http};
use tonic::transport::Channel;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{Client, PATIENCE, Reply};

/// A compression flag and a length.
const FRAME_HEADER_BYTES: usize = 5;

impl Client {
    /// Runs `call` on a new connection.
    pub fn with_channel<T>(&self, call: impl AsyncFnOnce(Channel) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let endpoint = Channel::from_shared(self.grpc_url.clone()).unwrap().timeout(PATIENCE);
            call(endpoint.connect().await.expect("a gRPC connection")).await
        })
    }

    pub fn call(&self, path: &str, encoding: Option<&str>, message: &[u8]) -> Reply {
        let length = u32::try_from(message.len()).unwrap().to_be_bytes();
        let frame = [&[u8::from(encoding.is_some())], &length[..], message].concat();
        let mut request = http::Request::post(path)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        if let Some(encoding) = encoding {
            request = request.header("grpc-encoding", encoding);
        }
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let request = request.body(tonic::body::Body::new(Full::new(Bytes::from(frame)))).unwrap();

        self.with_channel(async |mut channel| {
            poll_fn(|context| channel.poll_ready(context)).await.unwrap();
            let (head, body) = channel.call(request).await.expect("a gRPC reply").into_parts();
            assert_eq!(head.status, 200);
            // A failure may come in the headers alone.
            if let Some(status) = Status::from_header_map(&head.headers) {
                return failure(&status);
            }
            let body = body.collect().await.expect("a whole gRPC reply");
            match body.trailers().and_then(Status::from_header_map).expect("a gRPC status") {
                ok if ok.code() == Code::Ok => {
                    Reply::from_protobuf(&body.to_bytes()[FRAME_HEADER_BYTES..])
                }
                status => failure(&status),
            }
        })
    }
}

fn failure(status: &Status) -> Reply {
    let http_status = match status.code() {
        Code::InvalidArgument => 400,
        Code::Unauthenticated => 401,
        Code::PermissionDenied => 403,
        Code::Unimplemented => 404,
        Code::ResourceExhausted => 413,
        Code::Unavailable => 503,
        _ => panic!("an undocumented gRPC status: {status:?}"),
    };
    let delay = status.get_details_retry_info().and_then(|info| info.retry_delay);
    Reply::failure(http_status, status.message().into(), delay.is_some())
}
