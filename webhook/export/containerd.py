"""One `hosts.toml` for each registry, for the folder that containerd's `config_path` names."""

from webhook.export.hosts import by_host, keep_private, url
from webhook.export.output import HEADER
from webhook.export.plan import Entry, Export, Plan, login_notes


def export(plan: Plan) -> Export:
    entries, notes = [], [*plan.notes]
    for whole, parts, host_notes in by_host(plan, "containerd"):
        entry, privacy_notes = keep_private(whole, parts, "containerd")
        notes += host_notes + privacy_notes
        if entry.mirrors or entry.source.plain_http:
            entries.append(entry)
    files = {f"{entry.prefix.host}/hosts.toml": _hosts_toml(entry) for entry in entries}
    return Export(files, notes + login_notes(entries))


def _hosts_toml(entry: Entry) -> str:
    lines = [HEADER, f'server = "{url(entry.source)}"']
    for mirror in entry.mirrors:
        path = mirror.prefix.path
        address = f"{url(mirror)}/v2/{path}" if path else url(mirror)
        lines += ["", f'[host."{address}"]', '  capabilities = ["pull", "resolve"]']
        if path:
            # Otherwise containerd appends another /v2.
            lines.append("  override_path = true")
    return "\n".join(lines) + "\n"
