"""The built-in model providers, and those of the settings."""

from collections.abc import Mapping

from ci_evals.config.settings import SETTINGS_FILE, ProviderSettings, Settings
from ci_evals.errors import UsageError
from ci_evals.model.variant import Provider, Wire

_WIRES: dict[str, tuple[Wire, ...]] = {
    "anthropic": ("messages",),
    "openai": ("responses", "chat"),
    "google": ("gemini",),
}

# name: (API, base URL, key variables, the variable that moves the base URL)
_BUILT_IN: dict[str, tuple[str, str, tuple[str, ...], str]] = {
    "anthropic": (
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
    ),
    "openai": ("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "google": (
        "google",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
    ),
    "vercel": (
        "openai",
        "https://ai-gateway.vercel.sh/v1",
        ("AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"),
        "AI_GATEWAY_BASE_URL",
    ),
}

# Formats that a built-in provider serves beside its own, and where under its base URL.
_ALSO_SERVED: dict[str, dict[Wire, str]] = {
    "anthropic": {"chat": "/v1"},
    "google": {"chat": "/v1beta/openai"},
    "vercel": {"messages": ""},
}

# Cursor's CLI calls its own service, so there is no URL to put the gateway in front of.
_CURSOR = Provider("cursor", {}, ("CURSOR_API_KEY",))


def load_providers(settings: Settings, environment: Mapping[str, str]) -> dict[str, Provider]:
    providers = {_CURSOR.name: _CURSOR}
    for name in dict.fromkeys([*_BUILT_IN, *settings.providers]):
        stated = settings.providers.get(name, ProviderSettings())
        api, url, keys, url_variable = _BUILT_IN.get(name, ("", "", (), ""))
        api = stated.api or api
        url = (stated.base_url or environment.get(url_variable) or url).rstrip("/")
        if not api or not url:
            missing = "base_url" if api else "api"
            raise UsageError(f"{SETTINGS_FILE}: `providers.{name}.{missing}` is missing. Add it.")
        base_urls = dict.fromkeys(_WIRES[api], url)
        for wire, path in _ALSO_SERVED.get(name, {}).items():
            base_urls.setdefault(wire, url.removesuffix(path) + path)
        keys = (stated.api_key_env,) if stated.api_key_env else keys
        providers[name] = Provider(name, base_urls, keys)
    return providers
