//! Reads the frames of a stack trace, in the formats of the SDKs' languages.

use super::masks::is_number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    Java,
    JavaScript,
    DotNet,
    Go,
    Ruby,
    Php,
}

/// A call, without its line number or arguments. Either part may be empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub function: &'a str,
    pub file: &'a str,
}

pub struct Stack<'a> {
    pub language: Language,
    /// The program's own frames, innermost first. There may be none.
    pub frames: Vec<Frame<'a>>,
}

/// How the files and the functions of OpenTelemetry's libraries are known.
const INSTRUMENTATION_FILES: [&str; 7] = [
    "/opentelemetry/",
    "\\opentelemetry\\",
    "@opentelemetry",
    "go.opentelemetry.io/",
    "/open-telemetry/",
    "/gems/opentelemetry-",
    "/opentelemetry-go",
];
const INSTRUMENTATION_FUNCTIONS: [&str; 3] =
    ["io.opentelemetry.", "OpenTelemetry", "go.opentelemetry.io/"];
/// Java's reflection, thread pools and servers, whose frames change with how a call was scheduled.
const JAVA_PLUMBING: [&str; 21] = [
    "jdk.internal.",
    "jdk.proxy",
    "com.sun.proxy.",
    "sun.reflect.",
    "java.lang.reflect.",
    "java.lang.invoke.",
    "java.lang.Thread.",
    "java.lang.VirtualThread",
    "java.util.concurrent.",
    "kotlin.coroutines.",
    "kotlinx.coroutines.",
    "reactor.",
    "io.netty.",
    "io.undertow.",
    "org.xnio.",
    "org.jboss.threads.",
    "org.apache.catalina.",
    "org.apache.coyote.",
    "org.apache.tomcat.",
    "org.eclipse.jetty.",
    // A lambda's hidden class, whose name ends in its address.
    "0x",
];
/// .NET's frames for a call that was awaited rather than finished at once, and for compiled lambdas,
/// which each process numbers anew.
const DOT_NET_PLUMBING: [&str; 3] = ["System.Runtime.", "System.Threading.", "lambda_method"];
/// How loggers begin the cause that they append to a JavaScript stack. A span's record lacks it.
const JAVASCRIPT_CAUSES: [&str; 2] = ["caused by:", "[cause]:"];

/// Parses a stack trace. Gives `None` if no line is a frame in a known format.
pub fn parse(text: &str) -> Option<Stack<'_>> {
    let (mut language, mut frames, mut previous) = (None, Vec::new(), "");
    let is_instrumented = text.contains("elemetry");
    for line in text.lines() {
        let line = line.trim_ascii_end().trim_start_matches([' ', '\t', '|', '+']);
        if let Some((own, frame)) = parse_line(line, previous) {
            language.get_or_insert(own);
            if !(is_incidental(own, frame) || is_instrumented && is_instrumentation(frame)) {
                frames.push(frame);
            }
        } else if line.ends_with("Traceback (most recent call last):") {
            (language, frames) = (None, Vec::new());
        } else if language == Some(Language::JavaScript)
            && JAVASCRIPT_CAUSES.iter().any(|start| line.starts_with(start))
        {
            break;
        }
        previous = line;
    }
    frames.dedup();
    if language == Some(Language::Python) {
        frames.reverse();
    }
    Some(Stack { language: language?, frames })
}

fn is_instrumentation(Frame { function, file }: Frame) -> bool {
    INSTRUMENTATION_FILES.iter().any(|part| file.contains(part))
        || INSTRUMENTATION_FUNCTIONS.iter().any(|start| function.starts_with(start))
}

/// Whether a frame is the runtime's, and comes and goes for one and the same throw.
fn is_incidental(language: Language, Frame { function, file }: Frame) -> bool {
    match language {
        Language::Python => file.ends_with("contextlib.py") || file == "<frozen contextlib>",
        Language::Java => JAVA_PLUMBING.iter().any(|start| function.starts_with(start)),
        Language::DotNet => DOT_NET_PLUMBING.iter().any(|start| function.starts_with(start)),
        Language::JavaScript => file.starts_with("node:") || file.starts_with("index "),
        Language::Go => function.starts_with("created by "),
        Language::Ruby | Language::Php => false,
    }
}

fn parse_line<'a>(line: &'a str, previous: &'a str) -> Option<(Language, Frame<'a>)> {
    let (language, (function, file)) = if let Some(call) = line.strip_prefix("at ") {
        after_at(call.trim_end_matches([' ', '{', ',']))?
    } else if let Some(rest) = line.strip_prefix("File \"") {
        let (file, rest) = rest.split_once("\", line ")?;
        (Language::Python, (rest.split_once(", in ").map_or("", |(_, name)| name), file))
    } else if let Some(rest) = line.strip_prefix('#') {
        (Language::Php, php(rest)?)
    } else if let Some(call) = ruby(line) {
        (Language::Ruby, call)
    } else if let Some(call) = go(line, previous) {
        (Language::Go, call)
    } else {
        // Firefox and Safari: `load@https://shop/app.js:1:2`
        let (function, place) = line.split_once('@').filter(|_| !line.contains(": "))?;
        (Language::JavaScript, (function, without_number(without_number(place)?)?))
    };
    Some((language, Frame { function, file }))
}

/// A function and a file.
type Call<'a> = (&'a str, &'a str);

/// Reads the three languages whose frames begin with `at`.
fn after_at(call: &str) -> Option<(Language, Call<'_>)> {
    let without_position = |place| {
        let file = without_number(place);
        file.map(|file| without_number(file).unwrap_or(file))
    };
    let call = call.strip_prefix("async ").unwrap_or(call);
    let is_place = without_number(call).and_then(without_number).is_some();
    let Some((function, rest)) = call.split_once('(').filter(|_| !is_place) else {
        // `/app/(shop)/cart.js:1:2`
        return Some((Language::JavaScript, ("", without_position(call)?)));
    };
    if let Some(function) = function.strip_suffix(' ') {
        // `Cart.load (/app/cart.js:1:2)`
        let place = rest.strip_suffix(')')?;
        return Some((Language::JavaScript, (function, without_position(place).unwrap_or(place))));
    }
    let (inside, after) = rest.split_once(')')?;
    let is_java_source = ["Native Method", "Unknown Source", "<generated>"].contains(&inside)
        || inside.ends_with(".java");
    Some(match without_number(inside).or(is_java_source.then_some(inside)) {
        // `java.base/shop.Cart.load(Cart.java:1)`
        Some(file) => (Language::Java, (function.rsplit('/').next()?, file)),
        // `Shop.Cart.Load(String id) in /app/Cart.cs:line 1`
        None => {
            let place = after.strip_prefix(" in ").and_then(|it| it.rsplit_once(":line "));
            (Language::DotNet, (function, place.map_or("", |(file, _)| file)))
        }
    })
}

/// Reads `0 /app/Cart.php(12): Cart->load('a')`, which followed a `#`.
fn php(line: &str) -> Option<Call<'_>> {
    let (_, call) = line.split_once(' ').filter(|(number, _)| is_number(number))?;
    if call == "{main}" {
        return Some((call, ""));
    }
    let (place, function) = call.split_once("): ").or_else(|| call.split_once("]: "))?;
    Some((function.split('(').next()?, place.rsplit_once('(').map_or("", |(file, _)| file)))
}

/// Reads `from /app/cart.rb:12:in 'load'`. The first line has the message after it.
fn ruby(line: &str) -> Option<Call<'_>> {
    let (place, rest) = line.strip_prefix("from ").unwrap_or(line).split_once(":in ")?;
    let (function, _) = rest.strip_prefix(['`', '\''])?.split_once('\'')?;
    Some((function, without_number(place).filter(|file| !file.contains(": "))?))
}

/// Reads `/app/cart.go:12 +0x45`, under the line `main.load(0xc000010000)`.
fn go<'a>(line: &'a str, previous: &'a str) -> Option<Call<'a>> {
    let place = line.split_once(" +0x").map_or(line, |(place, _)| place);
    let file =
        without_number(place).filter(|file| file.ends_with(".go") && !file.contains(": "))?;
    let arguments = previous.rfind('(').filter(|_| previous.ends_with(')'));
    Some((&previous[..arguments.unwrap_or(previous.len())], file))
}

/// Strips a colon and a number from the end of `place`, which must have them.
fn without_number(place: &str) -> Option<&str> {
    place.rsplit_once(':').filter(|(_, number)| is_number(number)).map(|(rest, _)| rest)
}
