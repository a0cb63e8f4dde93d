//! ```sh
//! cargo run -p example-service -- 127.0.0.1:8080 orders.log http://127.0.0.1:8081
//! curl --json '{"item": "pear"}' 127.0.0.1:8080/orders/1
//! ```

use example_service::{Settings, run};
use std::process::ExitCode;

fn main() -> ExitCode {
    let Ok([listen, log, prices]) = <[_; 3]>::try_from(Vec::from_iter(std::env::args().skip(1)))
    else {
        eprintln!("usage: example-service ADDRESS LOG PRICES_URL");
        return ExitCode::from(2);
    };
    if let Err(error) = run(Settings { listen, log: log.into(), prices }) {
        eprintln!("example-service: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
