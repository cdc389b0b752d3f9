//! Runs one typed catalog command.

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::Client;
use crate::runtime::Returns;
use crate::{Error, Result, wire};

impl Client {
    /// Runs one typed command, and decodes the result that the contract gives it.
    ///
    /// A cancelled command may still be applied.
    pub async fn command<C>(&self, command: C) -> Result<C::Data>
    where
        C: Returns<Data: DeserializeOwned> + Into<wire::Command>,
    {
        self.command_as(command).await
    }

    /// Runs one typed command whose result depends on its arguments, such as `describe`.
    ///
    /// A cancelled command may still be applied.
    pub async fn command_as<T: DeserializeOwned>(
        &self,
        command: impl Into<wire::Command>,
    ) -> Result<T> {
        self.command_under(Uuid::new_v4(), command.into()).await
    }

    /// The server runs a command once for each request id, and repeats that outcome afterwards.
    pub(crate) async fn command_under<T: DeserializeOwned>(
        &self,
        request_id: Uuid,
        command: wire::Command,
    ) -> Result<T> {
        // One command a request: scripts are not atomic, and a refusal hides earlier results.
        let request = wire::AdminCommands::new(vec![command]).with_request_id(request_id);
        let Ok([result]) = <[_; 1]>::try_from(self.call(&request).await?.results) else {
            return Err(Error::protocol(
                "one command did not give exactly one result",
            ));
        };
        serde_json::from_value(result.data).map_err(|cause| {
            let statement = result.statement;
            Error::protocol(format!(
                "the result of {statement} does not match the contract"
            ))
            .with_source(cause)
        })
    }
}
