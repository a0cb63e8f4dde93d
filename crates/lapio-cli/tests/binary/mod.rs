//! The `lapio` under test.
//!
//! Cargo builds the one that it offers with the features of every dev-dependency. That includes the simulator, which
//! replaces the C library's clocks and randomness. So CI builds the command alone, and names it in `LAPIO_BINARY`.

pub const LAPIO: &str = match option_env!("LAPIO_BINARY") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_lapio"),
};

#[test]
#[ignore = "needs LAPIO_BINARY: the full path of a lapio from `cargo install`"]
fn is_built_as_users_get_it() {
    let mut lapio = std::process::Command::new(LAPIO);
    let said = lapio.args(["serve", "--check", "--backend", "sim"]).output().unwrap().stderr;
    let said = String::from_utf8_lossy(&said);
    assert!(
        said.contains("build lapio with its `sim` feature"),
        "{LAPIO} has the simulator: {said}"
    );
}
