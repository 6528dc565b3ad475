"""CDI specs with a known fate. Unit tests hold our reader to it, and an integration test holds the real engine."""

NODE = "{deviceNodes: [{path: /dev/null}]}"


def spec(*names, version="0.5.0", kind="example.com/gpu", edits=NODE, extra=""):
    devices = "".join(f"- name: {name}\n  containerEdits: {edits}\n" for name in names or ["one"])
    return f"cdiVersion: {version}\nkind: {kind}\n{extra}devices:\n{devices}"


# A spec, and the device that it defines.
NAMED = [
    (spec("0"), "0"),
    (spec("010"), "8"),
    (spec("'010'"), "010"),
    (spec("0x1f"), "31"),
    (spec("1_000"), "1000"),
    (spec("1.10"), "1.1"),
    (spec("on"), "true"),
    (spec("n"), "false"),
    (spec("1:0"), "1:0"),
    (spec("2027-01-04"), "2027-01-04"),
    (spec("prefixed", version="v0.5.0"), "prefixed"),
    (spec("cased").replace("containerEdits", "ContainerEdits"), "cased"),
    (spec("merged", edits=f"{{<<: {NODE}, env: [A=b]}}"), "merged"),
    (spec("first") + "---\n" + spec("second"), "first"),
    (spec("unused", edits="{env: [A=b], additionalGids: []}"), "unused"),
]

# A spec that Docker Engine 26.1 rejects whole, and why.
REJECTED = [
    (spec(version="0.8.0"), "its cdiVersion is 0.8.0, and Docker Engine 26.1.5 reads 0.3.0 to 0.7.0"),
    (spec(version="0.2.0"), "its cdiVersion is 0.2.0"),
    (spec(version="''"), "no `cdiVersion`"),
    (spec(extra="colour: green\n"), "does not know the field `colour`"),
    (spec(edits="{deviceNodes: [{path: /dev/null, mode: 1}]}"), "`devices[0].containerEdits.deviceNodes[0].mode`"),
    (spec("one", "'0'", version="0.4.0"), "starts with a digit, needs cdiVersion 0.5.0"),
    (spec(version="0.4.0", edits="{deviceNodes: [{path: /a, hostPath: /dev/null}]}"), "needs cdiVersion 0.5.0"),
    (spec(extra="annotations: {a: b}\n"), "`annotations` needs cdiVersion 0.6.0"),
    (spec(version="0.6.0", edits="{additionalGids: [44]}"), "needs cdiVersion 0.7.0"),
    (spec("one", "one"), "defines the device `one` 2 times"),
    (spec("one", "bad name"), "`bad name` is not a valid device name"),
    (spec(edits="{}"), "`devices[0].containerEdits` is missing or empty"),
    (spec(edits="{env: [NOVALUE]}"), "must be NAME=value"),
    (spec(edits="{deviceNodes: [{path: /dev/null, major: '1'}]}"), "must be a whole number"),
    (spec(edits="{deviceNodes: [{path: /dev/null, permissions: rwx}]}"), "must be made of r, w and m"),
    (spec(edits="{hooks: [{hookName: later, path: /bin/true}]}"), "must be one of prestart"),
    (spec(extra="cdiVersion: 0.5.0\n"), "`cdiVersion` is given twice"),
    (spec(kind="example.com"), "not of the form vendor/class"),
    (spec() + "  [", "not valid YAML"),
    (spec(extra="containerEdits: &loop {env: *loop}\n"), "refers to itself"),
    ("", "no `cdiVersion`"),
]
