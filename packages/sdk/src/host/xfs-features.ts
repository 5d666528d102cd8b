/**
 * What mkfs.xfs turns on by default sooner or later, and Linux 5.10 cannot mount: each with the option that sets it, and
 * the release of xfsprogs that first knows it. The image's xfsprogs is often newer than a node's kernel, and a volume
 * may move to any node.
 */
const NEWER_FEATURES = [
  { option: '-i', name: 'nrext64', since: [5, 19] },
  { option: '-i', name: 'exchange', since: [6, 10] },
  { option: '-n', name: 'parent', since: [6, 10] },
] as const;

/** The options that turn those features off, but for those that `chosen` sets. `version` is what `mkfs.xfs -V` prints. */
export function withoutNewerXfsFeatures(version: string, chosen: readonly string[]): string[] {
  const [major = 0, minor = 0] = version.match(/\d+/g)?.map(Number) ?? [];
  // A file of options may set any of them, and mkfs refuses to be told twice. `metadir` needs them, and a newer kernel still.
  if (chosen.some((word) => word.startsWith('-c') || word.includes('metadir'))) return [];
  return NEWER_FEATURES.filter(({ since }) => major > since[0] || (major === since[0] && minor >= since[1]))
    .filter(({ name }) => !chosen.some((word) => word.includes(name)))
    .flatMap(({ option, name }) => [option, `${name}=0`]);
}
