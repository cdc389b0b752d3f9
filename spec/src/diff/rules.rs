//! The verdicts: one rule for each kind of change. An id is never changed or reused.

/// How one kind of change is judged.
#[derive(Debug)]
pub struct Rule {
    /// Its stable name, such as `field-removed`.
    pub id: &'static str,
    /// What happened.
    pub summary: &'static str,
    /// What follows from it, and what to do.
    pub advice: &'static str,
    /// The verdict on an old program whichever way the item travels, and even if it does not.
    pub(super) always: Option<Wire>,
    /// Otherwise, the verdict in a request and in a response.
    pub(super) wire: [Wire; 2],
    pub(super) source: Source,
    /// How an old server fails a new program, in a request and in a response.
    pub(super) old_servers: [Option<&'static str>; 2],
}

impl Rule {
    pub(super) fn is_note(&self) -> bool {
        self.always == Some(Wire::Note)
    }
}

/// What happens to an old program against a new server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wire {
    /// It works, and the change is of no substance.
    Note,
    Works,
    Review,
    /// It breaks if the server refuses what it does not expect, and is for review if the server
    /// ignores or clamps it.
    BreaksIfRefused,
    Breaks,
}

/// What happens to an old program once it is regenerated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Compiles,
    /// On whether the item's Rust type or its struct's constructor changes.
    Depends,
    Fails,
}

macro_rules! rules {
    (@some) => { None };
    (@some $value:expr) => { Some($value) };
    (@wire) => { [Wire::Works; 2] };
    (@wire $request:ident $response:ident) => { [Wire::$request, Wire::$response] };
    ($(
        $change:ident $id:literal: $summary:literal,
        $(always $always:ident)? $(request $request:ident, response $response:ident)?, source $source:ident,
        $(old_request $old_request:literal,)? $(old_response $old_response:literal,)?
        advice $advice:literal;
    )*) => {
        /// A kind of difference between two contracts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(super) enum Change { $($change,)* }

        /// Every rule.
        pub static RULES: &[Rule] = &[$(Rule {
            id: $id,
            summary: $summary,
            advice: $advice,
            always: rules!(@some $(Wire::$always)?),
            wire: rules!(@wire $($request $response)?),
            source: Source::$source,
            old_servers: [rules!(@some $($old_request)?), rules!(@some $($old_response)?)],
        },)*];
    };
}

impl Change {
    pub(super) fn rule(self) -> &'static Rule {
        &RULES[self as usize]
    }
}

rules! {
    ProtocolMajorChanged "protocol-major-changed": "The protocol's major version changed",
        always Breaks, source Compiles,
        advice "A client refuses a server of another major version. Upgrade both together.";
    ApiKeyMoved "api-key-moved": "The API key is sent in another way",
        always Breaks, source Compiles,
        advice "Accept the key in both ways until every client is rebuilt.";
    ErrorBodyChanged "error-body-changed": "An error reply holds its text or its code in another place",
        always Breaks, source Compiles,
        advice "An old program no longer finds it, and classes the error wrongly. Send both until every client is rebuilt.";
    Deprecated "deprecated": "An item was deprecated",
        always Works, source Compiles,
        advice "Its uses now compile with a warning.";
    NoLongerDeprecated "no-longer-deprecated": "An item is no longer deprecated",
        always Works, source Compiles,
        advice "Its uses no longer warn.";

    OperationAdded "operation-added": "An operation was added",
        always Works, source Compiles,
        old_request "They lack the route.",
        advice "Upgrade the servers before calling it.";
    OperationRemoved "operation-removed": "An operation was removed",
        always Breaks, source Fails,
        advice "Keep the operation, or move its callers off it first.";
    OperationRenamed "operation-renamed": "An operation kept its route and changed its id",
        always Works, source Fails,
        advice "Its request type has a new name. Keep the id, or rename the type where it is used.";
    MethodChanged "method-changed": "The HTTP method changed",
        always Breaks, source Compiles,
        old_request "They take only the old method.",
        advice "Serve both methods until every client is rebuilt.";
    PathChanged "path-changed": "The path changed",
        always Breaks, source Compiles,
        old_request "They serve only the old path.",
        advice "Serve both paths until every client is rebuilt.";
    AuthTightened "auth-tightened": "The operation needs a right that it did not need",
        always Breaks, source Compiles,
        advice "Grant the right to its callers' keys before upgrading the servers.";
    AuthLoosened "auth-loosened": "The operation needs less of a right",
        always Works, source Compiles,
        old_request "They still demand the old right.",
        advice "Check that wider access is meant.";
    BodyAdded "body-added": "The request gained a body",
        always Breaks, source Compiles,
        advice "An old program sends none. Use query parameters, or add a new operation.";
    BodyRemoved "body-removed": "The request lost its body",
        always Works, source Compiles,
        old_request "They expect a body.",
        advice "Upgrade the servers first.";
    BodyLimitLowered "body-limit-lowered": "The largest request body is smaller",
        always Breaks, source Compiles,
        advice "An old program still sends bodies up to the old limit. Rebuild the clients first.";
    BodyLimitRaised "body-limit-raised": "The largest request body is larger",
        always Works, source Compiles,
        old_request "They refuse bodies above the old limit.",
        advice "Upgrade the servers first.";
    ReplyLimitChanged "reply-limit-changed": "The largest reply that a client accepts changed",
        always Review, source Compiles,
        advice "A program refuses a reply above its own limit. Check both limits against what the servers send.";
    FramesAdded "frames-added": "A binary form was added",
        always Works, source Compiles,
        old_request "They take only JSON.", old_response "They answer only in JSON.",
        advice "A client needs its own code for the form, and JSON as a fallback.";
    FramesChanged "frames-changed": "A binary form was removed or has another media type",
        always Review, source Compiles,
        advice "Check that old programs fall back to JSON, and that they can afford to.";
    ResendWeakened "resend-weakened": "The request is safe to resend in fewer cases",
        always Breaks, source Compiles,
        advice "An old program still resends it, so it may be applied twice. Rebuild the clients first.";
    ResendStrengthened "resend-strengthened": "The request is safe to resend in more cases",
        always Works, source Compiles,
        old_request "They may apply a resent request twice.",
        advice "Check that this holds for every server still in use.";
    NoLongerReadOnly "no-longer-read-only": "The operation now changes something, idempotently",
        always Review, source Compiles,
        advice "An old program takes a failed call to have had no effect. Check that none relies on that.";
    NodeLocalChanged "node-local-changed": "The caller must now choose the node, or no longer has to",
        always Review, source Compiles,
        advice "A call that chooses none among several endpoints is refused where the operation is node-local, and fails over elsewhere.";

    RequiredFieldAdded "required-field-added": "A required field was added",
        request Breaks, response Works, source Depends,
        old_request "They ignore the field, or refuse it if the struct is strict.",
        old_response "They leave the field out, so their replies do not decode.",
        advice "Mark it optional or give it a default while old programs or old servers are in use.";
    OptionalFieldAdded "optional-field-added": "A field that may be absent was added",
        request Works, response Works, source Compiles,
        old_request "They ignore the field, or refuse it if the struct is strict.",
        old_response "They leave the field out.",
        advice "Say under older_servers what those do without it.";
    UntypedFieldAdded "untyped-field-added": "A field was added that is described only in prose",
        request Review, response Works, source Depends,
        old_request "They ignore the field, or refuse it if the struct is strict.",
        old_response "They leave the field out.",
        advice "Read the text to learn whether requests must carry it.";
    RequiredFieldRemoved "required-field-removed": "A required field was removed",
        request BreaksIfRefused, response Breaks, source Fails,
        old_request "They require the field.",
        advice "Keep the field, or make it optional and remove it once nothing uses it.";
    OptionalFieldRemoved "optional-field-removed": "A field that may be absent was removed",
        request BreaksIfRefused, response Works, source Fails,
        advice "Keep the field until nothing uses it.";
    FieldMoved "field-moved": "A field moved between the path, the query, the headers and the body",
        always Breaks, source Compiles,
        old_request "They look for it in the old place.",
        advice "Accept it in both places until every client is rebuilt.";
    FieldBecameRequired "field-became-required": "A field may no longer be absent",
        request Breaks, response Works, source Depends,
        old_response "They may leave the field out, and then their replies do not decode.",
        advice "Keep it optional while old programs or old servers are in use.";
    FieldBecameOptional "field-became-optional": "A field may now be absent",
        request Works, response Breaks, source Depends,
        old_request "They require the field.",
        advice "An old program cannot decode a reply without it, and the field leaves the constructor.";
    FieldBecameNullable "field-became-nullable": "A field may now be null",
        request Works, response Breaks, source Depends,
        old_request "They refuse null.",
        advice "An old program cannot decode a null here, and the field is an Option in Rust.";
    FieldBecameNonNull "field-became-non-null": "A field may no longer be null",
        request Breaks, response Works, source Depends,
        old_response "They may send null, and then their replies do not decode.",
        advice "Keep it nullable while old programs or old servers are in use.";
    KeepNullChanged "keep-null-changed": "Null and absence are now kept apart, or no longer are",
        request Works, response Works, source Fails,
        advice "In Rust the field gains or loses an Option. Set keep_null to what it was, or update the uses.";
    DefaultAdded "default-added": "A field's absence now stands for a value",
        request Works, response Works, source Depends,
        advice "In Rust a field with a default is a plain value unless it is nullable.";
    DefaultRemoved "default-removed": "A field's absence no longer stands for a value",
        request Review, response Review, source Depends,
        advice "Check what absence means now. In Rust the field is an Option.";
    DefaultChanged "default-changed": "A field's default changed",
        request Review, response Breaks, source Compiles,
        old_request "They apply the old default.",
        old_response "They mean the old default when they leave the field out.",
        advice "A program that never sets the field behaves differently, and an old one misreads its absence in a reply.";
    MintChanged "mint-changed": "What the constructor fills in changed",
        request Review, response Works, source Depends,
        advice "Check that requests still carry what makes them safe to resend.";
    BoundsNarrowed "bounds-narrowed": "A field's bounds exclude values that they allowed",
        request BreaksIfRefused, response Works, source Compiles,
        old_response "They may send values outside the new bounds.",
        advice "Bring callers within the new bounds before upgrading the servers.";
    BoundsWidened "bounds-widened": "A field's bounds allow values that they excluded",
        request Works, response Review, source Compiles,
        old_request "They keep to the old bounds.",
        advice "Replies still decode. Check that no program relies on the old bounds.";
    BoundsNowRefuse "bounds-now-refuse": "The server refuses what it used to clamp",
        request Breaks, response Works, source Compiles,
        advice "Bring callers within the bounds before upgrading the servers.";
    BoundsNowClamp "bounds-now-clamp": "The server clamps what it used to refuse",
        request Works, response Works, source Compiles,
        old_request "They refuse values outside the bounds.",
        advice "The client no longer checks these bounds before sending.";
    ArgumentsReordered "arguments-reordered": "The constructor takes its arguments in another order",
        always Works, source Depends,
        advice "Calls fail to compile, or swap two arguments of one type. Restore the order of the required fields.";
    StrictnessChanged "strictness-changed": "The server's treatment of unknown fields changed",
        always Works, source Compiles,
        advice "Only fields that the server does not know are affected.";
    RestAdded "rest-added": "A struct now keeps its other keys",
        request Works, response Works, source Compiles,
        old_request "They ignore other keys, or refuse them if the struct is strict.",
        advice "They are in the new field named rest.";
    RestRemoved "rest-removed": "A struct no longer keeps its other keys",
        request BreaksIfRefused, response Review, source Fails,
        advice "Give the keys that programs use fields of their own.";

    TypeAdded "type-added": "A named type was added",
        always Works, source Compiles,
        advice "Its uses are reported where they are.";
    TypeRemoved "type-removed": "A named type was removed",
        always Works, source Fails,
        advice "Keep the name as an alias.";
    TypeRenamed "type-renamed": "The Rust type changed, and not the kind of JSON",
        request Works, response Works, source Fails,
        advice "Differences inside it are reported on their own. Keep the old name as an alias, or update the uses.";
    TypeWidened "type-widened": "The type allows more values",
        request Works, response Breaks, source Fails,
        old_request "They refuse the added values.",
        advice "An old program cannot decode the added values. Add a new field instead.";
    TypeNarrowed "type-narrowed": "The type allows fewer values",
        request Breaks, response Works, source Fails,
        old_response "They may send values that no longer decode.",
        advice "An old program may send the excluded values. Add a new field instead.";
    TypeChanged "type-changed": "The type changed",
        request Breaks, response Breaks, source Fails,
        old_request "They expect the old type.", old_response "They send the old type.",
        advice "Add a new field instead.";
    RecursionChanged "recursion-changed": "A field joined or left a cycle of types",
        always Works, source Fails,
        advice "In Rust it gains or loses a Box. Hold the type in a list, or update the uses.";
    RustNameChanged "rust-name-changed": "An item's Rust name changed",
        always Works, source Fails,
        advice "Keep the old name under the key rust, or update the uses.";
    ProseChanged "prose-changed": "Text that could not be typed changed",
        always Review, source Depends,
        advice "Read both texts, and change the typed contract if the meaning differs.";

    EnumValueAdded "enum-value-added": "An enum gained a value",
        request Works, response Works, source Compiles,
        old_request "They refuse the value.",
        advice "An old program reads it as Unknown.";
    EnumValueRemoved "enum-value-removed": "An enum lost a value",
        request Breaks, response Works, source Fails,
        old_response "They may send the value, which is read as Unknown.",
        advice "Keep the value until nothing uses it.";
    VariantAdded "variant-added": "A union gained a variant",
        request Works, response Works, source Compiles,
        old_request "They refuse the variant.",
        advice "An old program reads it as Unknown.";
    VariantRemoved "variant-removed": "A union lost a variant",
        request Breaks, response Works, source Fails,
        old_response "They may send the variant, which is read as Unknown.",
        advice "Keep the variant until nothing uses it.";
    TagChanged "tag-changed": "A union is tagged differently",
        request Breaks, response Breaks, source Compiles,
        old_request "They expect the old tag.", old_response "They send the old tag.",
        advice "Keep the tag, or add a new field with the new union.";
    ReturnsAdded "returns-added": "A command's result is now typed",
        always Works, source Compiles,
        advice "Check that older servers return the same.";
    ReturnsRemoved "returns-removed": "A command's result is no longer typed",
        always Review, source Fails,
        advice "Check what the server returns now.";

    ErrorAdded "error-added": "An error was added",
        always Works, source Compiles,
        advice "An old program classes it by its own rules, or else by the status.";
    ErrorRemoved "error-removed": "An error was removed",
        always Works, source Fails,
        old_response "They may still give it, and it is then classed by the other rules.",
        advice "Keep the error while servers that give it are in use.";
    ErrorClassChanged "error-class-changed": "An error has another class",
        always Breaks, source Compiles,
        advice "An old program retries or gives up by the old class. Rebuild the clients first.";
    ErrorMatchAdded "error-match-added": "An error comes in a further form",
        always Review, source Compiles,
        advice "An old program does not recognise this form. Check how its rules class it.";
    ErrorMatchRemoved "error-match-removed": "An error comes in fewer forms",
        always Works, source Compiles,
        old_response "They may still give the old form, which is no longer recognised.",
        advice "Keep the rule while servers that give that form are in use.";
    ErrorMatchChanged "error-match-changed": "An error has another status, code or text",
        always Breaks, source Compiles,
        old_response "They give the old form, which is no longer recognised.",
        advice "An old program no longer recognises it. Keep the old rule beside the new one, and rebuild the clients first.";
    ErrorScopeChanged "error-scope-changed": "An error is now taken for one node's view, or no longer is",
        always Review, source Compiles,
        advice "This decides whether other nodes are asked before the error is believed.";
    ReplyReclassified "reply-reclassified": "The same reply now says otherwise about retrying, or about what was applied",
        always Breaks, source Compiles,
        advice "One of the two programs acts wrongly on it. Restore the order or the scope of the rules, or rebuild every client.";
    ReplyRefined "reply-refined": "A reply is classed otherwise, in a way that may be meant",
        always Review, source Compiles,
        advice "Check that old programs can live with the old reading of it.";
    OperationErrorAdded "operation-error-added": "An operation can give a further error",
        always Works, source Compiles,
        advice "Check that callers handle it.";
    OperationErrorRemoved "operation-error-removed": "An operation no longer gives an error",
        always Works, source Compiles,
        old_response "They may still give it.",
        advice "Keep handling it while older servers are in use.";

    LimitAdded "limit-added": "A named limit was added",
        always Works, source Compiles,
        advice "Bounds that use it are reported where they are.";
    LimitRemoved "limit-removed": "A named limit was removed",
        always Works, source Fails,
        advice "Its constant is gone. Keep the limit, or update the uses.";
    LimitChanged "limit-changed": "A named limit has another value",
        always Review, source Compiles,
        advice "Bounds that use it are reported where they are. Check the code that reads its constant.";

    WordingChanged "wording-changed": "The wording changed",
        always Note, source Compiles,
        advice "No generated code but comments changes.";
    ErrorsReordered "errors-reordered": "The errors are tried in another order",
        always Note, source Compiles,
        advice "A reply that is classed otherwise because of it is reported on its own.";
}
