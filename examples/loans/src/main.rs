//! Calls a small library service through a generated client: `cargo run -p loans`.

mod server;

mod loans {
    include!(concat!(env!("OUT_DIR"), "/loans.rs"));
}

use loans::{Book, BookEdit, BookLend, BookPut, ErrorCode};
use whitewater_runtime::{BoxError, Config, Rfc3339, Service};

const ISBN: &str = "978-0-00-000000-2";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // The first endpoint hangs up on every request, so calls fail over to the second.
    let mut config = Config::new([server::start_broken().await?, server::start().await?]);
    config.api_key = Some(server::API_KEY.into());
    let library = Service::new(config)?;

    let book = Book::new("Rivers").with_note("Signed");
    library.call(&BookPut::new(ISBN, book)).await?;
    let book = library.call(&BookEdit::new(ISBN).clear_note()).await?;
    println!("{} has the note {:?}", book.title, book.note);

    // The server makes this loan and then answers 500. The resend has the same Idempotency-Key.
    let due: Rfc3339 = "2030-01-31T17:00:00+01:00".parse()?;
    let book = library.call(&BookLend::new(ISBN, due)).await?;
    println!("It is due at {}", book.due.ok_or("it was not lent")?);

    for isbn in [ISBN, "no/such book"] {
        match library.call(&BookLend::new(isbn, due)).await {
            Err(error) if error.is(ErrorCode::AlreadyLent) => {
                println!("{isbn} is out: {}", error.message())
            }
            Err(error) if error.is(ErrorCode::NotFound) => println!("{isbn} is unknown"),
            outcome => println!("{isbn} is lent: {}", outcome?.title),
        }
    }
    Ok(())
}
