//! Values in URLs stay values.

use batchline_api::{Kind, Located, Resources, Result, Scope, Setup, Type, Value};
use batchline_connectors::http::{Caller, Request, Route, Server};
use batchline_testkit::{MockApi, Reply};

use super::{declare, gated};

fn route(path: &str) -> Result<Route> {
    let text = |value: &str| Located { value: value.to_owned(), line: 1 };
    let query = [("q".to_owned(), text("{v}"))].into();
    Route::parse(Some(&text(path)), &query, &Setup { resources: &Resources::default(), known: None })
}

fn valued(ty: Type, text: Option<&str>) -> impl Fn(&str) -> Option<Value> {
    move |_| Some(Value { ty, text: text.map(str::to_owned) })
}

#[tokio::test]
async fn a_value_is_escaped_below_the_resources_url() {
    let api = MockApi::start(|_| Reply::json("[]"));
    let caller = Caller::new(&declare(&format!("{}/v1/", api.url()), "").get::<Server>(None).unwrap(), 1, 1);
    for (path, ty, text, sent) in [
        ("/s/{v}/x", Type::Text, "a?b#c&d=é", "/v1/s/a%3Fb%23c%26d%3D%C3%A9/x?q=a%3Fb%23c%26d%3D%C3%A9"),
        ("{v}", Type::Text, "@a:1\r\nB: 2", "/v1/%40a%3A1%0D%0AB%3A%202?q=%40a%3A1%0D%0AB%3A%202"),
        ("a b/{v}.json", Type::Text, "5%", "/v1/a%20b/5%25.json?q=5%25"),
        ("/{v:%Y/%m}", Type::Date, "2026-03-04", "/v1/2026/03?q=2026-03-04"),
    ] {
        let address = route(path).unwrap().fill(&Scope::default(), valued(ty, Some(text))).unwrap();
        caller.call(&gated(1).0, &Request::get(address)).await.unwrap();
        assert_eq!(api.targets().last().unwrap(), sent);
    }
}

#[test]
fn a_value_that_would_change_the_path_is_its_rows_fault() {
    let texts = ["", ".", "..", "%2e%2E", "..;", "a/b", "a\\b", "../x"].map(Some);
    for text in texts.into_iter().chain([None]) {
        let failure = route("/s/{v}").unwrap().fill(&Scope::default(), valued(Type::Text, text)).unwrap_err();
        assert_eq!(failure.kind, Kind::Row, "{text:?}");
    }
}

#[test]
fn a_jobs_path_cannot_leave_the_resource() {
    for path in
        ["http://localhost/", "//localhost", "/a/../..", "%2e%2e/a", ".\t./a", "a\\b", "/a?b", "/%2{v}"]
    {
        assert_eq!(route(path).err().unwrap().kind, Kind::Invalid, "{path}");
    }
}
