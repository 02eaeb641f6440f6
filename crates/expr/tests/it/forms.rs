//! The expressions that are compared with Postgres. Each `{hole}` stands for any of its fillers.

const NUMBERS: &str = "i2_#|i4_#|i8_#|money_#|rate_#|wide_#|num_#|f4_#|f8_#|2|0.029";
const MOMENTS: &str = "day_#|wall_#|instant_#";

/// `#` becomes `a` and `b` in turn.
pub fn fillers(hole: &str) -> Vec<String> {
    let listed = match hole {
        "any" => &format!("{NUMBERS}|{MOMENTS}|clock_#|span_#::interval|word_#|flag_#|null|'1'"),
        "number" => NUMBERS,
        "moment" => MOMENTS,
        "timed" => &format!("{MOMENTS}|clock_#|span_#::interval"),
        "span" => "span_#::interval|interval '1 day'|interval '-1' month",
        "text" => "word_#|'a'|''",
        "int" => "small_#|i2_#|i4_#|2",
        "count" => "small_#|0|3",
        "flag" => "flag_#|i4_# > 0|null|true",
        "type" => {
            "smallint|int|bigint|real|double precision|numeric|numeric(5,2)|decimal(38,20)|numeric(3)|text|\
             boolean|date|time|timestamp|timestamp with time zone"
        }
        "unit" => {
            "year|quarter|month|week|day|hour|minute|second|milliseconds|microseconds|dow|isodow|doy|isoyear|epoch"
        }
        "zone" => "'UTC'|'america/new_york'|'Asia/Kathmandu'|'Australia/Lord_Howe'|'Nowhere/Land'",
        "written" => {
            "'YYYY-MM-DD'|'yyyymmddhh24miss'|'YY HH HH12 AM pm MS US'|'Month MONTH month Mon MON mon'|''|\
             'Day DAY day Dy DY dy'|'FMMonth FMDD, FMYYYY FMYY FMMS FMHH FMMI FMDay.'|'IYYY-\"W\"IW-ID Q DDD D 년'"
        }
        "read" => {
            "'YYYY-MM-DD'|'DD/MM/YY'|'YYYYMMDDHH24MISS'|'DD Mon YYYY HH12:MI AM'|'FMMonth FMDD, YYYY'|\
             'YYYY-MM-DD\"T\"HH24:MI:SS.US'|'YYYY.MM'|'MM-DD-YYYY HH:MI:SS.MS'|'DDMONYYYY'"
        }
        "round trip" => {
            return fillers("read").iter().map(|it| format!("to_char(wall_a, {it}), {it}")).collect();
        }
        choices => choices,
    };
    listed.split('|').map(str::to_owned).collect()
}

pub const FORMS: &[&str] = &[
    "{any} {+|-|*|/|%} {any}",
    "{any} {=|<} {any}",
    "{number} {<>|<=|>|>=|!=} {money_#|f8_#}",
    "{word_#|flag_#|wall_#|span_#::interval} {<>|<=|>|>=} {word_#|flag_#|day_#|span_#::interval}",
    "{any} is {distinct|not distinct} from {i4_#|f8_#|num_#|word_#|instant_#|null}",
    "{any} is {null|not null|true|not true|false|not false|unknown|not unknown}",
    "{-|+|not} {any}",
    "{flag} {and|or} {flag} {and|or|and not} {flag}",
    "{number} {between|not between} {i2_#|0.5|null} and {f4_#|money_#}",
    "{any} {in|not in} ({1, 2|0.1, 0.5, null|0.1|'1', '2'|i4_#, 1, f4_#|'2024-02-29', day_#})",
    "(i4_a / 2) {between small_a and small_b|in (0, 1, small_a)}",
    "case when {flag_#} then {any} else {any} end",
    "case {any} when {1|'1'|null|word_#} then 1.5 when {money_#|'2'} then 2 end",
    "case when small_a <> 0 then {number} / small_a when flag_a then 0 end",
    "small_a {<> 0 and|= 0 or} i4_a / small_a > 1",
    "coalesce(nullif(small_a, 0), 1 / small_b)",
    "{coalesce|nullif|greatest}({any}, {any})",
    "{least|greatest|coalesce}({number}, {num_#|null}, {i2_#|f4_#})",
    "least({any}, {word_#|wall_#|flag_#|span_#::interval})",
    "{any} || {word_#|'x'|null|i4_#}",
    "concat({any}, {word_#|flag_#})",
    "concat_ws({text}, {any}, word_b)",
    "cast({any} as {type})",
    "figure_a::{smallint|int|bigint|real|float8|numeric|numeric(6,1)}",
    "{truth_a::boolean|iso_a::date|iso_a::timestamp|stamp_a::timestamp|stamp_a::timestamptz|clock_a::text::time}",
    "{any}::text::{text|varchar}",
    "{date|timestamp|timestamptz} '2026-03-08' + {1|time '02:30'|'1 day'|interval '2 hours'}",
    "{-2147483648|-(2147483648)|- -2147483648|9223372036854775808|1e3|1.50e1|.5|5.|1e-3|00.10|-0.0|E'a\\tb'|$$a'b$$}",
    "small_a{<-|>-|=-|*-|/-|+-|<=-|<>-|%-|- -}1",
    "{-|not|} small_a {+|*|%|=|<|is distinct from} small_b {-|/|=|is null and 1 =} i2_a",
    "flag_a {=|<|and|is distinct from} {not|} small_a {between 1 and|in (1) =|is null or 1 <} small_b",
    "word_a || word_b {like|=|not ilike} mask_a || 'a' {is true|= flag_a|}",
    "{word_a like mask_a|i2_a between 1 and 5|i2_a in (1, 2)} {in (true)|between false and true|is true|= true}",
    "{round|trunc|ceil|ceiling|floor|abs|sign}({any})",
    "{round|trunc}({number}, {small_#|0|1|2|5|-1|30|i8_#})",
    "{mod|div}({number}, {number})",
    "round(money_a * 0.029, 2)",
    "{upper|lower|initcap|length|char_length|character_length|octet_length|reverse}({word_#|null|i4_#|'aB'})",
    "{trim|btrim|ltrim|rtrim}({text})",
    "{btrim|ltrim|rtrim|strpos|starts_with}({text}, {text})",
    "trim({both|leading|trailing|} {text} from {text})",
    "{substr|substring|left|right|split_part}({text}, {int})",
    "{substr|substring}({text}, {int}, {int})",
    "substring(word_a {from small_a|for small_a|from small_a for small_b})",
    "position({text} in {text})",
    "{replace|translate}({text}, {text}, {text})",
    "split_part({text}, {word_#|','|'aa'|''}, {int})",
    "{lpad|rpad|repeat}({text}, {count})",
    "{lpad|rpad}({text}, {count}, {text})",
    "{text} {like|not like|ilike|not ilike} {mask_#|word_#|'%a%'|'_%b'} {|escape ','|escape ''}",
    "{now()|current_timestamp|current_date|localtimestamp} - {day_#|interval '1 day'}",
    "{timed} {+|-} {span}",
    "{span} {* small_a|/ 7|+ wall_a|> interval '1' hour}",
    "{to_char(wall_a|to_date(iso_a}, case when flag_a then 'YYYY-MM-DD' when flag_b then 'yyyy-mm-dd' end)",
    "{day_# + small_#|day_# - small_#|span_#::interval * factor_#|span_#::interval / factor_#}",
    "extract({unit} from {timed})",
    "{date_part|date_trunc}('{unit}', {moment})",
    "date_part('{unit}', {clock_#|span_#::interval})",
    "make_date({i2_#|2024|small_#}, {small_#|2}, {small_#|29})",
    "{moment} at time zone {zone}",
    "timezone({zone}, {moment})",
    "to_char({moment}, {written})",
    "{to_date|to_timestamp}({round trip})",
    "to_date(iso_a, 'YYYY-MM-DD')",
    "to_timestamp({i4_#|money_#|factor_#|rate_#})",
];

/// Text read by a pattern that it mostly does not fit. Postgres often makes something of it and we refuse.
pub const MISFITS: &[&str] = &[
    "{to_date|to_timestamp}(to_char(wall_a, {read}), {read})",
    "to_date(iso_a, {read})",
    "to_timestamp(stamp_a, 'YYYY-MM-DD HH24:MI:SS.US')",
];

/// Forms whose holes take other expressions: numbers, texts, booleans and moments.
pub const NESTED: &[&str] = &[
    "{N} {+|-|*|/|%} {N}",
    "{N} {+|-|*} {N}",
    "{round|abs|floor|-}({N})",
    "round(({N})::numeric, {0|2|-1})",
    "({N})::{bigint|float8|numeric(20,3)|text}",
    "{N} {<|=|>=|is distinct from} {N}",
    "{N} between {N} and {N}",
    "{N} in ({N}, {N}, 1)",
    "{B} {and|or} {B}",
    "not {B}",
    "case when {B} then {N} when {B} then {N} else {N} end",
    "case {N} when {N} then {T} when 1 then 'one' else {T} end",
    "{coalesce|nullif|greatest|least}({N}, {N})",
    "{coalesce|nullif|greatest|concat|strpos|btrim}({T}, {T})",
    "{upper|length|initcap|reverse}({T})",
    "{T} || {N}",
    "{T} {<|like|ilike} {T}",
    "{M} {+|-} {span}",
    "{M} {-|<} {M}",
    "{coalesce|least}({M}, {M})",
    "date_trunc('{month|day|hour}', {M})",
    "extract({year|doy|epoch} from {M})",
];

/// Splits a form into text and holes in turn, beginning with text.
pub fn parts(form: &str) -> Vec<&str> {
    form.split(['{', '}']).collect()
}

pub fn every_filling(form: &str) -> Vec<String> {
    let mut filled = vec![String::new()];
    for (position, part) in parts(form).into_iter().enumerate() {
        let choices = if position % 2 == 0 { vec![part.to_owned()] } else { fillers(part) };
        filled = filled
            .iter()
            .flat_map(|head| choices.iter().map(move |choice| format!("{head}{choice}")))
            .collect();
    }
    filled.iter().map(|expression| name_columns(expression)).collect()
}

pub fn name_columns(expression: &str) -> String {
    let mut sides = ['a', 'b'].into_iter().cycle();
    expression.chars().map(|c| if c == '#' { sides.next().unwrap() } else { c }).collect()
}
