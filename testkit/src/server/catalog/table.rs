//! The resources of one kind, by id and by name.

use std::collections::BTreeMap;

use foldhash::HashMap;
use uuid::Uuid;

use super::names::check_name;
use super::refusal::Refusal;
use super::resources::Resource;

/// Dropped resources stay, so that their names stay taken, but lookups pass over them.
#[derive(Clone, Debug)]
pub(crate) struct Table<T> {
    by_id: BTreeMap<Uuid, T>,
    ids: HashMap<String, Uuid>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            by_id: BTreeMap::new(),
            ids: HashMap::default(),
        }
    }
}

impl<T: Resource> Table<T> {
    pub fn get(&self, id: Uuid) -> Option<&T> {
        self.by_id.get(&id).filter(|resource| resource.is_live())
    }

    pub fn get_mut(&mut self, id: Uuid) -> Option<&mut T> {
        self.by_id
            .get_mut(&id)
            .filter(|resource| resource.is_live())
    }

    pub fn named(&self, name: &str) -> Option<&T> {
        self.get(*self.ids.get(name)?)
    }

    /// The live resources, in id order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.by_id.values().filter(|resource| resource.is_live())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.by_id
            .values_mut()
            .filter(|resource| resource.is_live())
    }

    pub fn find(&self, name: &str) -> Result<&T, Refusal> {
        self.named(name).ok_or_else(|| Self::not_found(name))
    }

    pub fn find_mut(&mut self, name: &str) -> Result<&mut T, Refusal> {
        let id = self.find(name)?.id();
        self.get_mut(id).ok_or_else(|| Self::not_found(name))
    }

    pub(super) fn require_free(&self, name: &str) -> Result<(), Refusal> {
        check_name(name)?;
        if self.ids.contains_key(name) {
            return Err(Refusal::AlreadyExists(name.to_owned()));
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, resource: T) -> Result<&T, Refusal> {
        self.require_free(resource.name())?;
        self.ids.insert(resource.name().to_owned(), resource.id());
        Ok(self.by_id.entry(resource.id()).or_insert(resource))
    }

    pub(super) fn rename(&mut self, current: &str, new: &str) -> Result<&T, Refusal> {
        let id = self.find(current)?.id();
        if self.ids.contains_key(new) {
            return Err(Refusal::AlreadyExists(format!("{} {new}", T::KIND)));
        }
        self.find_mut(current)?.set_name(new.to_owned());
        self.ids.remove(current);
        self.ids.insert(new.to_owned(), id);
        self.find(new)
    }

    pub(super) fn remove(&mut self, name: &str) -> Result<T, Refusal> {
        let removed = self.ids.remove(name).and_then(|id| self.by_id.remove(&id));
        removed.ok_or_else(|| Self::not_found(name))
    }

    fn not_found(name: &str) -> Refusal {
        Refusal::NotFound(format!("{} {name}", T::KIND))
    }
}
