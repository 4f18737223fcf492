//! What a function or an operator reads.

use super::cause::Cause;
use super::condition::{Origin, Value};
use super::constant::{Constant, integer_in, text_in};
use super::expression::constants;
use super::facts::{FIRST_USER_OID, Function, Oid};
use super::tree::Tree;
use super::walk::{Context, Level, Walker};

const DEFAULT_COLLATION: Oid = 100;

/// The cast from `char(n)` to `text`, which only drops the spaces that `char(n)` ignores.
const TRIM_TO_TEXT: Oid = 401;

const CLOCKS: [&str; 4] = ["clock_timestamp", "now", "statement_timestamp", "transaction_timestamp"];

/// The built-in functions that are not immutable, and still read no table. Volatility is no guide, since `now` and
/// `table_to_xml` are both stable. The clock and chance are what `ttl` is for.
const HARMLESS_PREFIXES: [&str; 14] = [
    "array_",
    "concat",
    "convert",
    "date",
    "enum_",
    "interval_",
    "json",
    "pg_sleep",
    "quote_",
    "random",
    "time",
    "to_json",
    "to_ts",
    "uuidv",
];
const HARMLESS_NAMES: [&str; 35] = [
    "age",
    "anytextcat",
    "clock_timestamp",
    "current_database",
    "current_user",
    "extract",
    "format",
    "gen_random_uuid",
    "generate_series",
    "in_range",
    "int4",
    "int8",
    "length",
    "make_timestamptz",
    "money",
    "now",
    "numeric",
    "overlaps",
    "pg_typeof",
    "phraseto_tsquery",
    "plainto_tsquery",
    "row_to_json",
    "session_user",
    "statement_timestamp",
    "textanycat",
    "to_char",
    "to_date",
    "to_number",
    "to_timestamp",
    "transaction_timestamp",
    "ts_headline",
    "ts_match_tq",
    "ts_match_tt",
    "websearch_to_tsquery",
    "xml",
];

impl<'a> Walker<'a> {
    pub fn call(&mut self, node: &Tree, level: &Level<'_>) -> Value {
        if node.oid("funcid") == self.facts.parameter {
            return Value::of_constant(self.parameter(node));
        }
        let arguments = Vec::from_iter(node.list("args").iter().map(|argument| self.value(argument, level)));
        for (_, field) in node.fields().iter().filter(|(name, _)| &**name != "args") {
            self.value(field, level);
        }
        self.apply(node, &arguments, level)
    }

    fn parameter(&self, node: &Tree) -> Option<Constant> {
        // A domain may have a collation of its own.
        self.facts.types.get(&node.oid("funcresulttype")).filter(|of_type| of_type.kind != 'd')?;
        integer_in(node.list("args").first()?, self.facts).map(Constant::of_parameter)
    }

    /// For a call whose arguments have been walked.
    pub fn apply(&mut self, node: &Tree, arguments: &[Value], level: &Level<'_>) -> Value {
        let oid = ["funcid", "opfuncid", "aggfnoid", "winfnoid"].iter().map(|field| node.oid(field)).sum();
        let Some(function) = self.facts.functions.get(&oid) else {
            self.refuse(Cause::TooLarge);
            return Value::default();
        };
        let variations = self.variations;
        let is_built_in = |name| oid < FIRST_USER_OID && function.name == name;
        self.clock_reads += usize::from(CLOCKS.into_iter().any(is_built_in));
        if is_built_in("current_setting") {
            self.setting(node.list("args").first());
        } else {
            self.function(oid, level.context);
        }

        let context = level.context;
        let is_repeatable = self.variations == variations
            && function.may_call
            && (!context.has_other_settings || oid < FIRST_USER_OID && function.is_immutable)
            && [0, DEFAULT_COLLATION].contains(&node.oid("inputcollid"))
            && !node.has("funcvariadic");
        let result = self.facts.types.get(&(node.oid("funcresulttype") + node.oid("opresulttype")));
        match (constants(arguments).filter(|_| is_repeatable).as_deref(), result.filter(|it| "be".contains(it.kind))) {
            (Some([array]), Some(_)) if is_built_in("unnest") => {
                Value { origins: Some(vec![Origin::Items(array.clone())]), ..Value::default() }
            }
            (Some(parts), Some(result)) if !node.has("funcretset") && !node.has("opretset") => {
                let opening = match node.kind() {
                    "FUNC" | "OP" => format!("{}(", function.qualified_name),
                    "NULLIF" if oid < FIRST_USER_OID => "NULLIF(".to_owned(),
                    _ => return Value::default(),
                };
                Value::of_constant(Constant::of_parts(parts, [&opening, ", ", ")"], &result.name))
            }
            _ if oid == TRIM_TO_TEXT => {
                Value { targets: arguments.iter().flat_map(|it| it.targets.clone()).collect(), ..Value::default() }
            }
            _ => Value::default(),
        }
    }

    fn setting(&mut self, name: Option<&Tree>) {
        let name = name.filter(|name| name.kind() == "CONST").and_then(|name| text_in(name, self.facts));
        match name {
            Some(name) => _ = self.settings.insert(String::from_utf8_lossy(name).to_ascii_lowercase()),
            None => self.refuse(Cause::UnknownSetting),
        }
    }

    /// Walks each function once, which also ends a recursion.
    fn function(&mut self, oid: Oid, context: Context) {
        if let Some(varies) = self.calls.get(&(oid, context)) {
            self.variations += usize::from(*varies);
            return;
        }
        let variations = self.variations;
        self.calls.insert((oid, context), true);
        match self.facts.functions.get(&oid) {
            Some(function) => self.descend(|walker| walker.definition(oid, function, context)),
            None => self.refuse(Cause::TooLarge),
        }
        self.calls.insert((oid, context), self.variations > variations);
    }

    fn definition(&mut self, oid: Oid, function: &'a Function, outer: Context) {
        let name = function.name.as_str();
        // The tree has only the arguments that the call gives.
        self.value(function.defaults.as_ref().unwrap_or(&Tree::Nothing), &Level::empty(outer));
        if oid < FIRST_USER_OID {
            if function.is_immutable && !name.starts_with("pg_") {
                return;
            } else if HARMLESS_NAMES.contains(&name) || HARMLESS_PREFIXES.iter().any(|it| name.starts_with(it)) {
                self.variations += 1;
                return;
            } else if name == "set_config" {
                return self.refuse(Cause::UnknownSetting);
            }
        } else {
            self.definitions.insert(format!("function {name}"));
            self.schemas.insert(&function.schema);
        }

        let user = function.definer.unwrap_or(outer.user);
        self.definitions.insert(format!("role {user}"));
        let sets_path = function.sets.iter().any(|setting| setting == "search_path");
        let context = Context {
            role: user,
            user,
            has_other_path: outer.has_other_path || sets_path || user != outer.user,
            has_other_settings: outer.has_other_settings || function.sets.len() > usize::from(sets_path),
        };
        let has_known_names = !function.is_parsed_at_each_call
            || (sets_path || !outer.has_other_path) && (user == self.facts.reader || function.definer.is_some());
        let changes_role = function.sets.iter().any(|setting| ["role", "session_authorization"].contains(&&**setting));
        match (&function.declaration, &function.parts, &function.body) {
            (Some(declaration), ..) => {
                self.variations += 1;
                self.definitions.extend(declaration.definitions.iter().cloned());
                self.settings.extend(declaration.settings.iter().flatten().cloned());
                if declaration.settings.contains(&None) {
                    self.refuse(Cause::UnknownSetting);
                }
                for table in &declaration.tables {
                    match table {
                        0 => self.refuse(Cause::Declaration(function.signature.clone())),
                        table => _ = self.relation(*table, context),
                    }
                }
            }
            (_, Some(parts), _) if oid >= FIRST_USER_OID => parts.iter().for_each(|part| self.function(*part, context)),
            (.., Some(body)) if has_known_names && !changes_role => _ = self.value(body, &Level::empty(context)),
            // It is an extension's, such as an operator of `citext`.
            _ if oid >= FIRST_USER_OID && function.is_compiled && function.is_immutable => {}
            _ => self.refuse(Cause::Function(function.signature.clone())),
        }
    }
}
