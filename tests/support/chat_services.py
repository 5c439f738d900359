"""Made-up addresses at chat services, and the text in a request that Apprise makes to each."""

from urllib.parse import parse_qs

TOKEN = "aB3" * 10
DISCORD = f"discord://{'1' * 18}/{TOKEN}"
MATTERMOST = f"mmost://chat.example.com/{TOKEN}"
PUSHOVER = f"pover://{'u' * 30}@{TOKEN}"
SLACK = f"https://hooks.slack.com/services/T0001/B0001/{TOKEN}"
TEAMS = (
    "https://prod-1.westus.logic.azure.com:443/workflows/0123abcd/triggers/manual/paths/invoke"
    f"?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={TOKEN}"
)
TELEGRAM = f"tgram://123456789:{TOKEN}/42"


def text_in(request):
    if not request.body.startswith(b"{"):
        return parse_qs(request.body.decode())["message"][0]
    body = request.json
    if "embeds" in body:
        return body["embeds"][0]["description"]
    if "attachments" not in body:
        return body.get("content") or body.get("text") or body["message"]
    first = body["attachments"][0]
    return first.get("text") or first["content"]["body"][-1]["text"]
