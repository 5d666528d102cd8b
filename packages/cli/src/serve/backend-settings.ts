/** What `--set` gives: a back end's own settings, whose keys match in any letter case. */
export type BackendSettings = Readonly<Record<string, unknown>>;

const PREFIX = 'HAWSER_SET_';

/** `HAWSER_SET_USER=hawser` means `--set user=hawser`. */
export function fromEnvironment(environment: NodeJS.ProcessEnv): BackendSettings {
  const own = Object.entries(environment).filter(([name]) => name.startsWith(PREFIX));
  return Object.fromEntries(own.map(([name, value]) => [name.slice(PREFIX.length), value]));
}

/** Merges two sets of settings. Where both have a key, in any letter case, `overrides` wins. */
export function overlay(base: BackendSettings, overrides: BackendSettings = {}): BackendSettings {
  const taken = Object.keys(overrides).map((key) => key.toLowerCase());
  const kept = Object.entries(base).filter(([key]) => !taken.includes(key.toLowerCase()));
  return { ...Object.fromEntries(kept), ...overrides };
}
