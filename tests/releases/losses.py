"""What a program written against one OpenAPI schema would miss in another."""


def losses(old, new):
    old, new = _resolved(old, old), _resolved(new, new)
    for path, operations in old["paths"].items():
        for method, before in operations.items():
            where = f"{method.upper()} {path}"
            if (after := new["paths"].get(path, {}).get(method)) is None:
                yield f"{where} is gone"
                continue
            yield from _narrowed(_inputs(before), _inputs(after), where, is_input=True)
            yield from _narrowed(_outputs(before), _outputs(after), where, is_input=False)


def _resolved(node, schema):
    if isinstance(node, list):
        return [_resolved(item, schema) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _resolved(schema["components"]["schemas"][node["$ref"].rpartition("/")[2]], schema)
    return {key: _resolved(value, schema) for key, value in node.items()}


def _inputs(operation):
    parameters = operation.get("parameters", [])
    return {
        "properties": {one["name"]: one["schema"] for one in parameters} | _bodies(operation.get("requestBody", {})),
        "required": [one["name"] for one in parameters if one.get("required")],
    }


def _outputs(operation):
    return {"properties": {code: {"properties": _bodies(one)} for code, one in operation["responses"].items()}}


def _bodies(message):
    return {kind: body["schema"] for kind, body in message.get("content", {}).items()}


def _narrowed(old, new, where, is_input):
    """An input may take more, and an output may promise more. Both may gain values, as the API's description says."""
    wide, narrow = (new, old) if is_input else (old, new)
    if not _types(narrow) <= _types(wide):
        yield f"{where} has changed its type"
    for name in set(wide.get("required", [])) - set(narrow.get("required", [])):
        yield f"{where}: {name} is {'now required' if is_input else 'no longer promised'}"
    for value in set(old.get("enum", [])) - set(new.get("enum", old.get("enum", []))):
        yield f"{where} has lost the value {value}"
    for limit, sign in (("maximum", 1), ("maxLength", 1), ("minimum", -1), ("minLength", -1)):
        if is_input and limit in new and (limit not in old or sign * new[limit] < sign * old[limit]):
            yield f"{where} has a tighter {limit}"
    new_parts = _parts(new)
    for name, part in _parts(old).items():
        if name in new_parts:
            yield from _narrowed(part, new_parts[name], f"{where} {name}", is_input)
        else:
            yield f"{where}: {name} is gone"


def _types(schema):
    kinds = schema.get("type", [])
    return {kinds} if isinstance(kinds, str) else set(kinds)


def _parts(schema):
    choices = {f"{key}[{n}]": part for key in ("allOf", "oneOf", "anyOf") for n, part in enumerate(schema.get(key, []))}
    return schema.get("properties", {}) | choices | ({"[]": schema["items"]} if "items" in schema else {})
