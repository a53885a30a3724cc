//! One object read in two shapes, so that the controller's slim types need no field that only `check` uses.

use std::borrow::Cow;

use kube::{Resource, api::ObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub struct Both<Slim, Rest>(pub Slim, pub Rest);

impl<'de, Slim: DeserializeOwned, Rest: DeserializeOwned> Deserialize<'de> for Both<Slim, Rest> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let read = || serde_json::Result::Ok(Self(serde_json::from_str(raw.get())?, serde_json::from_str(raw.get())?));
        read().map_err(D::Error::custom)
    }
}

impl<Slim: Resource<DynamicType = ()>, Rest> Resource for Both<Slim, Rest> {
    type DynamicType = ();
    type Scope = Slim::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        Slim::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        Slim::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        Slim::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Slim::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
