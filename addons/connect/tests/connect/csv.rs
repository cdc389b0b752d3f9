use serde::{Deserialize, Serialize};
use whitewater_connect::{FileSink, FileSource};

use crate::fixture::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Order {
    customer: String,
    total_cents: u32,
    note: Option<String>,
}

fn order(customer: &str, total_cents: u32, note: Option<&str>) -> Order {
    Order {
        customer: customer.to_owned(),
        total_cents,
        note: note.map(str::to_owned),
    }
}

fn orders(scratch: &Scratch) -> FileSource<Order> {
    FileSource::csv([scratch.path("in")]).checkpoint(scratch.path("checkpoint"))
}

const HEADER: &str = "customer,total_cents,note\n";

#[tokio::test]
async fn a_table_reads_the_same_however_it_was_saved() {
    for content in [
        "customer,total_cents,note\nada,1,\" a,;\t\"\"b\"\"\nc \"\nbo,2,\n",
        "\u{feff}\"customer\",\"total_cents\",\"note\"\r\nada,1,\" a,;\t\"\"b\"\"\nc \"\r\nbo,2,\"\"\r\n",
        "\n;;\nCustomer;Total Cents;NOTE\nada;1;\" a,;\t\"\"b\"\"\nc \"\n\n;;\nbo;2;\n;;",
        "note\tid\ttotal-cents\tcustomer\n\" a,;\t\"\"b\"\"\nc \"\t7\t1\tada\n\t8\t2\tbo\n",
        " customer , total_cents, note,\n ada , 1 , \" a,;\t\"\"b\"\"\nc \" \nbo,2, ,,\n",
    ] {
        let scratch = Scratch::new();
        scratch.write(content);
        let expected = [
            order("ada", 1, Some(" a,;\t\"b\"\nc ")),
            order("bo", 2, None),
        ];
        assert_eq!(
            drain(orders(&scratch)).await.unwrap(),
            expected,
            "{content:?}"
        );
        assert_eq!(drain(orders(&scratch)).await.unwrap(), [], "{content:?}");
    }
}

#[tokio::test]
async fn wherever_a_writer_pauses_each_row_is_read_once_and_whole() {
    let content = format!("{HEADER}a,1,\"x\ny\"\n,,\n,2,5\" nail\n");
    for cut in 0..content.len() {
        let (scratch, mut seen) = (Scratch::new(), Vec::new());
        for part in [&content[..cut], &content[cut..]] {
            scratch.append("in", part);
            seen.extend(
                drain(orders(&scratch).terminated_lines_only())
                    .await
                    .unwrap(),
            );
        }
        assert_eq!(
            seen,
            [order("a", 1, Some("x\ny")), order("", 2, Some("5\" nail"))],
            "{cut}"
        );
    }
}

#[tokio::test]
async fn a_bad_row_is_named_by_its_line_and_can_be_corrected() {
    for (row, mention) in [
        ("b,1.5,", "\"1.5\" in the column `total_cents`"),
        ("b,1,x,y", "4 fields"),
        ("b,1", "2 fields"),
    ] {
        let (scratch, pipeline) = (Scratch::new(), pipeline());
        scratch.write(format!("{HEADER}a,1,\"x\ny\"\n{row}\nc,3,\n"));
        pipeline.source(orders(&scratch)).discard();
        let error = run(pipeline).await.unwrap_err().reason();
        assert_mentions(&error, &["/in:4", mention]);
        scratch.write(scratch.read("in").replace(row, "b,2,"));
        assert_eq!(
            drain(orders(&scratch)).await.unwrap(),
            [order("b", 2, None), order("c", 3, None)]
        );
    }
}

#[tokio::test]
async fn a_file_that_no_row_could_pass_is_never_skipped() {
    for (content, mentions) in [
        (
            "Orders of May\ncustomer,total_cents\na,1\n",
            ["/in:1", "must be the header"],
        ),
        (
            "customer,total\na,1\n",
            ["/in:2", "missing field `total_cents`"],
        ),
        (
            "customer,total_cents\n\"a,1\nb,2\n",
            ["/in:2", "never closed"],
        ),
    ] {
        let (scratch, pipeline) = (Scratch::new(), pipeline().skip_bad_events());
        scratch.write(content);
        pipeline.source(orders(&scratch)).discard();
        assert_mentions(&failure(pipeline).await, &mentions);
    }
}

#[tokio::test]
async fn a_delimiter_can_be_given() {
    let scratch = Scratch::with_lines(["customer:total_cents", "a,b:1"]);
    assert_eq!(
        drain(orders(&scratch).delimiter(b':')).await.unwrap(),
        [order("a,b", 1, None)]
    );
}

#[tokio::test]
async fn the_sink_writes_one_header_and_appends_under_no_other() {
    let scratch = Scratch::new();
    let copy = async |output: &str| {
        let pipeline = pipeline();
        pipeline
            .source(orders(&scratch))
            .sink(FileSink::csv(scratch.path(output)));
        run(pipeline).await
    };
    for rows in [&format!("{HEADER}\"a,\"\"b\",1,\n"), "c,2,x\n"] {
        scratch.append("in", rows);
        assert_eq!(copy("out").await.unwrap().written, 1);
    }
    assert_eq!(scratch.read("out"), scratch.read("in"));

    scratch.append("in", "d,3,\n");
    scratch.append("other", "name,cents\n");
    assert_mentions(
        &copy("other").await.unwrap_err().to_string(),
        &["/other", "header"],
    );
    assert_eq!(scratch.read("other"), "name,cents\n");
}

#[tokio::test]
async fn a_followed_file_says_when_a_quote_holds_up_its_rows() {
    let (scratch, (pipeline, errors)) = (Scratch::new(), watched_pipeline());
    scratch.write(format!("{HEADER}a,1,\"x\nb,2,\n"));
    pipeline.source(orders(&scratch).follow()).discard();
    let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
    eventually("a report", async || errors.len() > 0).await;
    assert_mentions(&errors.get()[0], &["/in:2", "quote"]);
    handle.stop();
    running.await.unwrap().unwrap();
}
