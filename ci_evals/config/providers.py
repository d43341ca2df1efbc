"""The built-in model providers, and those that the settings add."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ci_evals.config.settings import SETTINGS_FILE, ProviderSettings, Settings
from ci_evals.errors import UsageError
from ci_evals.model.variant import Provider, Wire

_WIRES: dict[str, tuple[Wire, ...]] = {
    "anthropic": ("messages",),
    "openai": ("responses", "chat"),
    "google": ("gemini",),
}


@dataclass(frozen=True)
class _Preset:
    """What is known of a provider before the settings and the environment are read."""

    provider: Provider
    api: str = ""
    url: str = ""
    url_variable: str = ""
    """The variable that replaces `url`."""
    also_serves: Mapping[Wire, str] = field(default_factory=dict)
    """Wire formats beside those of `api`, each with its path under the base URL."""


_BUILT_IN = (
    _Preset(
        Provider("anthropic", {}, ("ANTHROPIC_API_KEY",), price_list="own", vendor="anthropic"),
        api="anthropic",
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        also_serves={"chat": "/v1"},
    ),
    _Preset(
        Provider(
            "openai",
            {},
            ("OPENAI_API_KEY",),
            # Its reasoning models refuse the older name, and many other servers know no other.
            chat_token_cap="max_completion_tokens",
            price_list="own",
            vendor="openai",
        ),
        api="openai",
        url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
    ),
    _Preset(
        Provider(
            "google", {}, ("GEMINI_API_KEY", "GOOGLE_API_KEY"), price_list="own", vendor="google"
        ),
        api="google",
        url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        also_serves={"chat": "/v1beta/openai"},
    ),
    _Preset(
        Provider(
            "vercel",
            {},
            ("AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"),
            bearer_only=True,
            price_list="vendors",
        ),
        api="openai",
        url="https://ai-gateway.vercel.sh/v1",
        url_variable="AI_GATEWAY_BASE_URL",
        also_serves={"messages": ""},
    ),
)
# Cursor's CLI calls its own service, so there is no URL to put the gateway in front of.
_CURSOR = Provider("cursor", {}, ("CURSOR_API_KEY",), price_list="own")


def load_providers(settings: Settings, environment: Mapping[str, str]) -> dict[str, Provider]:
    """Every provider by name. A table under `[providers]` changes a built-in one or adds one."""
    presets = {each.provider.name: each for each in _BUILT_IN}
    providers = {_CURSOR.name: _CURSOR}
    for name in dict.fromkeys([*presets, *settings.providers]):
        preset = presets.get(name) or _Preset(Provider(name, {}, ()))
        stated = settings.providers.get(name, ProviderSettings())
        providers[name] = _configured(preset, stated, environment)
    return providers


def _configured(
    preset: _Preset, stated: ProviderSettings, environment: Mapping[str, str]
) -> Provider:
    provider, api = preset.provider, stated.api or preset.api
    url = (stated.base_url or environment.get(preset.url_variable) or preset.url).rstrip("/")
    if not api or not url:
        key = f"providers.{provider.name}.{'base_url' if api else 'api'}"
        raise UsageError(f"{SETTINGS_FILE}: `{key}` is missing. Add it.")
    base_urls = dict.fromkeys(_WIRES[api], url)
    for wire, path in preset.also_serves.items():
        base_urls.setdefault(wire, url.removesuffix(path) + path)
    keys = (stated.api_key_env,) if stated.api_key_env else provider.key_variables
    return replace(provider, base_urls=base_urls, key_variables=keys)
