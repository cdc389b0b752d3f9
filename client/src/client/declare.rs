//! Makes sure that a catalog resource exists. The server has no `IF NOT EXISTS`.

use serde::de::DeserializeOwned;

use crate::wire::{self, ErrorCode, ResourceKind};
use crate::{Client, Error, ErrorKind, Name, Result};

/// The live resource called `name`, if there is one.
pub(crate) async fn describe<T: DeserializeOwned>(
    client: &Client,
    kind: ResourceKind,
    name: &Name,
) -> Result<Option<T>> {
    match client
        .command_as(wire::CommandDescribe::new(kind, name.clone()))
        .await
    {
        Err(error) if error.is(ErrorCode::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

/// The resource called `name`, made by `create` if it is missing. The caller checks that one
/// which already existed is what it wanted.
///
/// Describing comes first, since it needs no right to manage and the server keeps every refusal.
pub(crate) async fn create_or_describe<T: DeserializeOwned>(
    client: &Client,
    kind: ResourceKind,
    name: &Name,
    create: impl Into<wire::Command>,
) -> Result<T> {
    match describe(client, kind.clone(), name).await? {
        Some(existing) => Ok(existing),
        None => create_missing(client, kind, name, create).await,
    }
}

/// Creates what [`describe`] did not find, and gives way to a rival that was quicker.
pub(crate) async fn create_missing<T: DeserializeOwned>(
    client: &Client,
    kind: ResourceKind,
    name: &Name,
    create: impl Into<wire::Command>,
) -> Result<T> {
    match client.command_as(create).await {
        Err(taken) if taken.is(ErrorCode::AlreadyExists) => {
            describe(client, kind.clone(), name).await?.ok_or_else(|| {
                let message = format!(
                    "the {kind:?} {name} was dropped, and the server never frees a name; choose another"
                );
                Error::new(ErrorKind::Conflict, message).with_source(taken)
            })
        }
        other => other,
    }
}

/// As [`create_or_describe`]. If no Domain owns `name`, its first segment becomes one.
pub(crate) async fn create_or_describe_in_domain<T: DeserializeOwned>(
    client: &Client,
    kind: ResourceKind,
    name: &Name,
    create: impl Into<wire::Command>,
) -> Result<T> {
    let create = create.into();
    let Some((domain, _)) = name.as_str().split_once('.') else {
        let message = format!("the {kind:?} {name} needs a Domain in its name, as in shop.{name}");
        return Err(Error::invalid(message));
    };
    match create_or_describe(client, kind.clone(), name, create.clone()).await {
        Err(error) if error.is(ErrorCode::NotFound) => {
            let domain = Name::new(domain)?;
            let create_domain = wire::CommandCreateDomain::new(domain.clone());
            create_or_describe::<wire::DomainResource>(
                client,
                ResourceKind::Domain,
                &domain,
                create_domain,
            )
            .await?;
            create_missing(client, kind, name, create).await
        }
        other => other,
    }
}
