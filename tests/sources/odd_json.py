"""Values that the API server stores in a field that it does not look into, and that the decoder refuses."""

import msgspec


def nested(levels):
    return b'{"f:a":' * levels + b"{}" + b"}" * levels


ODD = {"deep": nested(1100), "half a character": rb'{"a": "\ud800"}', "not UTF-8": b'{"a": "\xff"}'}


def with_raw(obj, raw):
    """The object as JSON, with `raw` in its managedFields."""
    entry = {"manager": "tenant", "operation": "Update", "apiVersion": obj["apiVersion"], "fieldsType": "FieldsV1"}
    metadata = {**obj["metadata"], "managedFields": [{**entry, "fieldsV1": msgspec.Raw(raw)}]}
    return msgspec.json.encode({**obj, "metadata": metadata})
