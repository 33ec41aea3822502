//! Tools as typed functions.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use holdover_actors::application::{BoxError, Call, Function, Hook, Receipt, ToolError};
use holdover_config::{Effect, Endpoint};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, to_value};

/// An async function that agents can call, with the same guarantees as an HTTP tool: its intent is
/// stored before it is called, and its result before the agent hears of it.
///
/// The agent is shown the schema of the input type, with its doc comments. Input that does not fit
/// never reaches the function. The function runs on the runtime that started Holdover, and is
/// dropped when its timeout passes. That, like a panic, leaves the outcome unknown.
///
/// ```
/// use holdover::{Call, Effect, Tool, ToolError};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Product {
///     /// As printed on the shelf.
///     sku: String,
/// }
///
/// async fn stock(product: Product, _: Call) -> Result<u32, ToolError> {
///     match product.sku.as_str() {
///         "TEA-1" => Ok(12),
///         _ => Err(ToolError::failed("There is no such product.")),
///     }
/// }
///
/// let tool = Tool::new("stock", "Count a product.", stock).effect(Effect::Read);
/// assert_eq!(tool.input_schema()["properties"]["sku"]["description"], "As printed on the shelf.");
/// ```
#[must_use]
pub struct Tool<I, O> {
    pub(super) untyped: UntypedTool,
    types: PhantomData<fn(I) -> O>,
}

/// A [`Tool`] whose function takes and gives JSON.
pub(crate) struct UntypedTool {
    pub name: String,
    pub settings: holdover_config::Tool,
    pub function: Function,
}

impl<I: DeserializeOwned + JsonSchema, O: Serialize> Tool<I, O> {
    /// A tool that is called at most [once](Effect::Once), with a timeout of 30 s. `I` is a struct
    /// with named fields.
    pub fn new<F>(
        name: &str,
        description: &str,
        function: impl Fn(I, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let call: Hook<Call, _> = Arc::new(move |call| {
            let unfit = |error| ToolError::failed(format!("The input does not fit: {error}"));
            let called = I::deserialize(&call.input).map_err(unfit).map(|it| function(it, call));
            async move { Ok(to_value(called?.await?)?) }.boxed()
        });
        let settings = holdover_config::Tool {
            endpoint: Endpoint::Function { has_lookup: false },
            description: description.into(),
            input_schema: schema_of::<I>(),
            effect: Effect::Once,
            approval: false,
            timeout: holdover_config::Tool::DEFAULT_TIMEOUT,
        };
        let function = Function { call, look_up: None };
        Self { untyped: UntypedTool { name: name.into(), settings, function }, types: PhantomData }
    }

    /// What calling it twice would do.
    pub fn effect(mut self, effect: Effect) -> Self {
        self.untyped.settings.effect = effect;
        self
    }

    /// For each attempt.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.untyped.settings.timeout = timeout;
        self
    }

    /// Makes each call wait for a person's decision.
    pub fn needs_approval(mut self) -> Self {
        self.untyped.settings.approval = true;
        self
    }

    /// For a tool that is called once: how to learn what became of a call, by its
    /// [`key`](Call::key), when the outcome is unknown. Without this the run is held then.
    pub fn lookup<F>(mut self, lookup: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Receipt<O>, BoxError>> + Send + 'static,
    {
        let look_up: Hook<Call, _> = Arc::new(move |call| {
            let receipt = lookup(call);
            async move {
                Ok(match receipt.await? {
                    Receipt::Found(result) => Receipt::Found(to_value(result)?),
                    Receipt::Voided => Receipt::Voided,
                    Receipt::NotFound => Receipt::NotFound,
                })
            }
            .boxed()
        });
        self.untyped.settings.endpoint = Endpoint::Function { has_lookup: true };
        self.untyped.function.look_up = Some(look_up);
        self
    }

    /// The JSON Schema that agents are shown.
    pub fn input_schema(&self) -> &Value {
        &self.untyped.settings.input_schema
    }
}

/// Without references, which not every model follows, and without the type's name, whose change
/// would start a new session.
fn schema_of<I: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<I>();
    schema.remove("title");
    // An enum's schema says so only in each of its branches.
    schema.ensure_object().entry("type").or_insert("object".into());
    schema.to_value()
}
