//! Questions that are asked of the model.

use crate::Place;
use crate::model::{
    Body, Contract, EnumValue, Field, MAX_TYPE_DEPTH, Operation, Rule, Shape, Struct, Type, TypeDef,
};

/// One step of a path such as `records[].request_id`.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// The field.
    pub field: &'a Field,
    /// The struct that it is in, unless it is one of the operation's own fields.
    pub owner: Option<&'a Struct>,
    /// Whether the path goes on into each item of the field's list.
    pub each: bool,
}

impl Contract {
    /// The type that `ty` stands for once aliases are followed.
    pub fn resolve<'a>(&'a self, mut ty: &'a Type) -> &'a Type {
        for _ in 0..MAX_TYPE_DEPTH {
            match self.named(ty).map(|def| &def.shape) {
                Some(Shape::Alias(target)) => ty = &target.ty,
                _ => break,
            }
        }
        ty
    }

    /// The struct, enum or union that `ty` stands for.
    pub fn definition<'a>(&'a self, ty: &'a Type) -> Option<&'a TypeDef> {
        self.named(self.resolve(ty))
    }

    /// The struct that `ty` stands for.
    pub fn struct_of<'a>(&'a self, ty: &'a Type) -> Option<&'a Struct> {
        match &self.definition(ty)?.shape {
            Shape::Struct(object) => Some(object),
            _ => None,
        }
    }

    fn named(&self, ty: &Type) -> Option<&TypeDef> {
        match ty {
            Type::Named(name) => self.types.get(name),
            _ => None,
        }
    }

    /// Whether the type of this name belongs to the contract that this one extends.
    pub fn inherits_type(&self, name: &str) -> bool {
        self.base
            .as_ref()
            .is_some_and(|base| base.types.contains_key(name))
    }

    /// Whether the error of this name belongs to the contract that this one extends.
    pub fn inherits_error(&self, name: &str) -> bool {
        self.base
            .as_ref()
            .is_some_and(|base| base.errors.contains_key(name))
    }

    /// Follows a path such as `records[].request_id` from the request of `operation`.
    pub fn follow<'a>(&'a self, operation: &'a Operation, path: &str) -> Option<Vec<Step<'a>>> {
        let mut steps: Vec<Step<'a>> = Vec::new();
        let mut inside = None;
        for part in path.split('.') {
            let name = part.trim_suffix("[]");
            let (owner, field) = match inside {
                None => (None, operation.inputs().find(|field| field.name == name)?),
                Some(ty) => {
                    let owner = self.struct_of(ty)?;
                    (Some(owner), owner.field(name)?)
                }
            };
            let each = name != part;
            inside = Some(match (each, self.resolve(&field.ty)) {
                (true, Type::List(item)) => &**item,
                (true, _) => return None,
                (false, ty) => ty,
            });
            steps.push(Step { field, owner, each });
        }
        Some(steps).filter(|steps| steps.len() <= MAX_TYPE_DEPTH)
    }

    /// Every struct: the named ones, the cases of unions, requests and responses.
    pub fn structs(&self) -> impl Iterator<Item = &Struct> {
        let in_operations = self
            .operations
            .values()
            .flat_map(|operation| (operation.request.iter()).chain(operation.response.as_struct()));
        let in_types = self.types.values().flat_map(|def| def.shape.structs());
        in_types.chain(in_operations)
    }

    pub(crate) fn structs_mut(&mut self) -> Vec<&mut Struct> {
        let mut structs = Vec::new();
        let mut bodies = Vec::new();
        for def in self.types.values_mut() {
            match &mut def.shape {
                Shape::Struct(object) => structs.push(object),
                Shape::Union(union) => {
                    bodies.extend(union.variants.iter_mut().flat_map(|v| &mut v.body))
                }
                Shape::Enum(_) | Shape::Alias(_) => {}
            }
        }
        for operation in self.operations.values_mut() {
            structs.extend(&mut operation.request);
            bodies.push(&mut operation.response);
        }
        for body in bodies {
            if let Body::Struct(object) = body {
                structs.push(object);
            }
        }
        structs
    }
}

impl Shape {
    /// The struct that this is, or those of its cases.
    pub fn structs(&self) -> Vec<&Struct> {
        match self {
            Self::Struct(object) => vec![object],
            Self::Union(union) => {
                let bodies = union.variants.iter().flat_map(|variant| &variant.body);
                bodies.filter_map(Body::as_struct).collect()
            }
            Self::Enum(_) | Self::Alias(_) => Vec::new(),
        }
    }

    /// The types of the values that it holds.
    pub fn held_types(&self) -> Vec<&Type> {
        match self {
            Self::Struct(object) => object.held_types().collect(),
            Self::Union(union) => {
                let bodies = union.variants.iter().flat_map(|variant| &variant.body);
                bodies.flat_map(Body::held_types).collect()
            }
            Self::Alias(target) => vec![&target.ty],
            Self::Enum(_) => Vec::new(),
        }
    }
}

impl Body {
    /// The struct, if it is defined in place.
    pub fn as_struct(&self) -> Option<&Struct> {
        match self {
            Self::Struct(object) => Some(object),
            Self::Type(_) => None,
        }
    }

    /// The type that it is, or those of its fields.
    pub fn held_types(&self) -> Vec<&Type> {
        match self {
            Self::Struct(object) => object.held_types().collect(),
            Self::Type(target) => vec![&target.ty],
        }
    }

    /// Where it is written.
    pub fn place(&self) -> &Place {
        match self {
            Self::Struct(object) => &object.place,
            Self::Type(target) => &target.place,
        }
    }
}

impl Struct {
    /// A struct of just these fields.
    pub fn new(fields: Vec<Field>, place: Place) -> Self {
        Self {
            doc: String::new(),
            fields,
            include: Vec::new(),
            strict: false,
            rest: None,
            place,
        }
    }

    /// The field with this wire name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The types of its fields and of its other keys.
    pub fn held_types(&self) -> impl Iterator<Item = &Type> {
        let fields = self.fields.iter().map(|field| &field.ty);
        fields.chain(self.rest.iter().map(|rest| &rest.ty))
    }
}

impl Field {
    /// A required field with nothing else said about it.
    pub fn new(name: impl Into<String>, ty: Type, place: Place) -> Self {
        Self {
            name: name.into(),
            ty,
            doc: String::new(),
            optional: false,
            nullable: false,
            default: None,
            bounds: None,
            older_servers: None,
            mint: None,
            keep_null: false,
            rust: None,
            deprecated: None,
            disagreement: None,
            prose: None,
            place,
        }
    }

    /// Whether its key may be left out on the wire.
    pub fn may_be_absent(&self) -> bool {
        self.optional || self.default.is_some()
    }

    /// Whether it is an `Option` in Rust.
    pub fn is_option(&self) -> bool {
        self.nullable || (self.optional && self.default.is_none())
    }

    /// Whether it is an argument of the Rust constructor. Every other field has a `with_` method.
    pub fn is_argument(&self) -> bool {
        !self.may_be_absent() && !self.nullable && self.mint.is_none()
    }
}

impl EnumValue {
    /// A value with nothing else said about it.
    pub fn new(name: impl Into<String>, place: Place) -> Self {
        Self {
            name: name.into(),
            doc: String::new(),
            rust: None,
            deprecated: None,
            place,
        }
    }
}

impl Rule {
    /// Whether it applies to the operation with this id.
    pub fn covers(&self, operation: &str) -> bool {
        let mut patterns = self.operations.iter().map(|pattern| &pattern.text);
        self.operations.is_empty()
            || patterns.any(|pattern| match pattern.strip_suffix('*') {
                Some(prefix) => operation.starts_with(prefix),
                None => operation == pattern,
            })
    }
}
