//! Takes libpq's settings for certificates out of a connection string, since tokio-postgres refuses them.

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use whitewater_client::{Error, Result};

/// Gives the settings and, if they ask for TLS, `sslrootcert`, which is a file or `system`.
pub(super) fn parse(connection: &str) -> Result<(Config, Option<String>)> {
    let is_url = ["postgres://", "postgresql://"]
        .iter()
        .any(|it| connection.starts_with(it));
    let (start, settings, separator) = if is_url {
        // A password may hold a `?`.
        let host = connection.find('@').unwrap_or(0);
        let query = connection[host..]
            .find('?')
            .map_or(connection.len(), |it| host + it + 1);
        (
            &connection[..query],
            url_settings(&connection[query..]),
            "&",
        )
    } else {
        ("", keyword_settings(connection), " ")
    };
    let (mut kept, mut mode, mut roots) = (Vec::new(), None, None);
    for Setting { text, name, value } in settings {
        match name {
            "sslrootcert" => roots = Some(value),
            "sslmode" => {
                if !matches!(&*value, "verify-full" | "verify-ca") {
                    kept.push(text);
                }
                mode = Some(value);
            }
            _ => kept.push(text),
        }
    }
    let config = [start, &kept.join(separator)].concat().parse();
    let mut config: Config =
        config.map_err(|cause| Error::invalid("the connection string").with_source(cause))?;
    let encrypts = match mode.as_deref() {
        Some("require" | "verify-ca" | "verify-full") => true,
        Some("disable") => false,
        _ => roots.is_some(),
    };
    if encrypts {
        config.ssl_mode(SslMode::Require);
    }
    Ok((
        config,
        encrypts.then(|| roots.unwrap_or_else(|| "system".to_owned())),
    ))
}

struct Setting<'a> {
    /// As it was written.
    text: &'a str,
    name: &'a str,
    value: String,
}

fn url_settings(query: &str) -> Vec<Setting<'_>> {
    let settings = query.split_terminator('&').map(|text| {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
        Setting { text, name, value }
    });
    settings.collect()
}

/// What is malformed is passed on as it is, for tokio-postgres to refuse.
fn keyword_settings(mut rest: &str) -> Vec<Setting<'_>> {
    let mut settings = Vec::new();
    while !rest.trim_start().is_empty() {
        let (name, after) = rest.split_once('=').unwrap_or((rest, ""));
        let after = after.trim_start();
        let (is_quoted, mut value) = (after.starts_with('\''), String::new());
        let mut chars = after.trim_prefix('\'').chars();
        while let Some(next) = chars.next() {
            match next {
                '\\' => value.extend(chars.next()),
                '\'' if is_quoted => break,
                _ if next.is_whitespace() && !is_quoted => break,
                _ => value.push(next),
            }
        }
        let text;
        (text, rest) = rest.split_at(rest.len() - chars.as_str().len());
        settings.push(Setting {
            text,
            name: name.trim(),
            value,
        });
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificate_settings_are_found_and_a_password_stays_text() {
        let password = "a?b sslmode=disable '";
        for text in [
            r"host=h sslmode = 'verify-full' password='a?b sslmode=disable \'' sslrootcert=/my\ ca",
            "postgres://u:a?b%20sslmode=disable%20'@h/db?sslmode=verify-full&port=5&sslrootcert=/my%20ca",
        ] {
            let (config, roots) = parse(text).unwrap();
            assert_eq!(config.get_password(), Some(password.as_bytes()));
            assert_eq!(
                (config.get_ssl_mode(), roots.as_deref()),
                (SslMode::Require, Some("/my ca"))
            );
        }
        assert_eq!(
            parse("postgres://h?sslmode=require").unwrap().1.unwrap(),
            "system"
        );
        assert_eq!(parse("host=h").unwrap().1, None);
        assert!(parse("host=h sslmode=verify").is_err());
    }
}
