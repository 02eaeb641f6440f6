use std::collections::BTreeSet;

use batchline_model::{
    Cron, Job, Zone,
    params::Given,
    schedule::{CATCH_UP_MAX, Recurrence, rfc3339},
};
use jiff::Timestamp;
use proptest::{prelude::*, sample::select};

use crate::{assert_refused, job, seeded};

const DAY: i64 = 86_400;
const STEPS: &str = "steps: [{ name: s, sql: { run: SELECT 1 } }]";
/// Among them half an hour's change, two hours', a gap from midnight and a gap up to midnight.
const ZONES: [&str; 7] = [
    "Europe/Paris",
    "America/New_York",
    "Australia/Lord_Howe",
    "America/Santiago",
    "America/Havana",
    "America/Nuuk",
    "Antarctica/Troll",
];

fn zone(name: &str) -> Zone {
    name.to_owned().try_into().unwrap()
}

fn at(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_second()
}

fn firings(cron: &Cron, after: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(cron.next(after).ok(), |last| cron.next(*last).ok())
}

#[test]
fn known_changes_of_the_clock() {
    for (name, pattern, after, expected) in [
        ("Europe/Paris", "30 2 * * *", "2026-03-28T12:00Z", ["03-29T01:00", "03-30T00:30"]),
        ("Europe/Paris", "30 2 * * *", "2026-10-24T12:00Z", ["10-25T00:30", "10-26T01:30"]),
        ("Europe/Paris", "0 2,3 * * *", "2026-03-28T12:00Z", ["03-29T01:00", "03-30T00:00"]),
        ("Europe/Paris", "30 * * * *", "2026-03-29T00:00Z", ["03-29T00:30", "03-29T01:30"]),
        ("Europe/Paris", "*/20 * * * *", "2026-10-25T00:30Z", ["10-25T00:40", "10-25T01:00"]),
        ("Australia/Lord_Howe", "15 2 * * *", "2026-10-03T00:00Z", ["10-03T15:30", "10-04T15:15"]),
        ("America/Santiago", "@daily", "2026-09-05T12:00Z", ["09-06T04:00", "09-07T03:00"]),
        ("America/Nuuk", "30 23 * * SAT", "2026-03-27T00:00Z", ["03-29T01:00", "04-05T00:30"]),
        ("Pacific/Apia", "0 9 * * *", "2011-12-29T20:00Z", ["12-30T10:00", "12-30T19:00"]),
    ] {
        let cron = Cron::parse(pattern, &zone(name)).unwrap();
        let found: Vec<_> =
            firings(&cron, at(after)).take(2).map(|it| rfc3339(it)[5..16].to_owned()).collect();
        assert_eq!(found, expected, "{pattern} in {name}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// The reference is someone who looks at the clock every five minutes.
    #[test]
    fn it_fires_as_one_who_watches_the_clock_would(
        name in select(&ZONES[..]),
        change in 0..40usize,
        hours in prop::option::weighted(0.7, prop::collection::btree_set(select(&[0i64, 1, 2, 3, 23][..]), 1..4)),
        minutes in prop::collection::btree_set((0..12i64).prop_map(|it| it * 5), 1..3),
        step in prop::option::weighted(0.3, select(&[5i64, 15, 20][..])),
        probe in 0..2 * DAY,
    ) {
        let list = |set: &BTreeSet<i64>| set.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        let minute_field = step.map_or(list(&minutes), |step| format!("*/{step}"));
        let pattern = format!("{minute_field} {} * * *", hours.as_ref().map_or("*".to_owned(), list));
        let matches = |clock: i64| {
            let minute = clock / 60 % 60;
            step.map_or(minutes.contains(&minute), |step| minute % step == 0)
                && hours.as_ref().is_none_or(|hours| hours.contains(&(clock / 3600 % 24)))
        };
        let zone = zone(name);
        let mut changes = zone.rules().following("2024-01-01T00:00Z".parse().unwrap());
        let start = changes.nth(change).unwrap().timestamp().as_second() - DAY;
        let clock_at = |instant: i64| zone.wall_of(instant * 1_000_000) / 1_000_000;
        let (mut expected, mut furthest) = (Vec::new(), clock_at(start));
        for instant in (start + 300..=start + 2 * DAY).step_by(300) {
            let clock = clock_at(instant);
            let has_come = (furthest + 300..=clock).step_by(300).any(matches);
            let keeps_pace = hours.is_none() || step.is_some();
            if keeps_pace && matches(clock) || hours.is_some() && has_come {
                expected.push(instant);
            }
            furthest = furthest.max(clock);
        }
        let cron = Cron::parse(&pattern, &zone).unwrap();
        let found: Vec<_> = firings(&cron, start).take_while(|it| *it <= start + 2 * DAY).collect();
        prop_assert_eq!(&found, &expected, "{}", pattern);
        let probe = start + probe;
        if let Some(next) = expected.iter().find(|it| **it > probe) {
            prop_assert_eq!(cron.next(probe).unwrap(), *next);
        }
        let third_last = expected.iter().rev().filter(|it| **it <= probe).take(3).min().copied();
        prop_assert_eq!(cron.back_from(start + 1, probe, 3).unwrap(), third_last);
    }

    #[test]
    fn any_pattern_is_refused_or_fires(fields in prop::collection::vec("[*0-9LW#?,/+é-]{1,3}|[*1-7]|[*]|[*]", 5..7)) {
        if let Ok(cron) = Cron::parse(&fields.join(" "), &zone("Europe/Paris")) {
            prop_assert!(cron.next(at("2026-01-01T00:00Z")).is_ok());
        }
    }
}

#[test]
fn missed_says_which_time_fires_after_an_outage() {
    let fired = |missed: &str, due: &str, now: &str| {
        let job =
            job(&format!("timezone: UTC\nschedule: {{ cron: '0 * * * *', missed: {missed} }}\n{STEPS}"));
        job.schedule.unwrap().time_to_fire(at(due), at(now)).unwrap()
    };
    let (one, five) = ("2026-01-01T01:00Z", "2026-01-01T05:00Z");
    for missed in ["latest", "all", "skip"] {
        assert_eq!(fired(missed, one, "2026-01-01T01:01Z"), Some(at(one)));
        assert_eq!(fired(missed, one, "2026-01-01T00:59Z"), None);
    }
    assert_eq!(fired("latest", one, "2026-01-01T05:30Z"), Some(at(five)));
    assert_eq!(fired("all", one, "2026-01-01T05:30Z"), Some(at(one)));
    assert_eq!(fired("skip", one, "2026-01-01T05:30Z"), None);
    assert_eq!(fired("skip", one, "2026-01-01T05:00:30Z"), Some(at(five)));
    assert_eq!(fired("all", "1990-01-01T00:00Z", five), Some(at(five) - (CATCH_UP_MAX as i64 - 1) * 3600));
}

#[test]
fn a_firing_is_a_new_instance_unless_its_parameters_name_the_work() {
    for (param, set, expected) in [
        ("{ type: date }", "p: x", Recurrence::SameInstance),
        ("{ type: date, identifying: false }", "p: x", Recurrence::AlwaysNew),
        ("{ type: text, default: eu }", "", Recurrence::AlwaysNew),
        ("{ type: date, default_from: last.p }", "", Recurrence::NewOnceCompleted),
    ] {
        let schedule = format!("schedule: {{ cron: '@daily', params: {{ {set} }} }}");
        let job = job(&format!("timezone: UTC\nparams: {{ p: {param} }}\n{schedule}\n{STEPS}"));
        assert_eq!(job.schedule.as_ref().unwrap().recurrence(&job, &Given::new()), expected, "{param}");
    }
}

#[test]
fn mistakes_are_refused_with_their_line() {
    for (keys, message) in [
        ("\nschedule: { cron: '@daily' }", "line 3: a job with a schedule must name its time zone"),
        (
            "timezone: UTC\nschedule: { cron: '0 0 30 2 *' }",
            "line 3: the cron pattern \"0 0 30 2 *\" never fires",
        ),
        ("timezone: UTC\nschedule: { cron: '0 25 * * *' }", "cannot be read"),
        ("timezone: UTC\nschedule: { cron: '0 2 * *' }", "is not five fields"),
        ("timezone: UTC\nschedule: { cron: '@daily', missed: some }", "latest"),
        (
            "timezone: UTC\nschedule: { cron: '@daily', params: { day: x } }",
            "line 3: the job has no parameter `day`",
        ),
    ] {
        assert_refused(Job::parse(&format!("job: j\n{keys}\n{STEPS}")), message);
    }
}
