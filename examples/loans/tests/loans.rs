//! Runs the example.

#[test]
fn it_edits_lends_and_tells_its_errors_apart() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_loans"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let expected = [
        "Rivers has the note None",
        "It is due at 2030-01-31T17:00:00+01:00",
        "978-0-00-000000-2 is out: someone has it",
        "no/such book is unknown",
    ];
    assert_eq!(
        Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines()),
        expected
    );
}
