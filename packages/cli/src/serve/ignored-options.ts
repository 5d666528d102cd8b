import { InvalidArgument } from '@hawser/sdk';
import type { Settings } from './settings.js';

type Key = keyof Settings;

const FAILOVER: readonly Key[] = ['failoverGrace', 'compareHoldsEvery'];
const CLAIMS: readonly Key[] = [
  'storageBackend',
  'workNamespace',
  'recyclerImage',
  'recyclerTemplate',
  'recyclerMinimumSeconds',
  'recyclerSecondsPerGib',
];

/** A user who gives etcd's TLS files means to share holds, and must not silently get a store that guards one machine. */
export function refuseStrayTls(settings: Settings): void {
  const [stray] = flagsGiven(settings, ['etcdCaFile', 'etcdCertFile', 'etcdKeyFile']);
  if (stray === undefined || /^etcds?:/.test(settings.store ?? '')) return;
  throw new InvalidArgument(
    `${stray} is given, but the store is not etcd. Add --store etcd://HOST:PORT, or remove it.`,
  );
}

/** A sentence for each option that has no effect. They are not refused, since one config file may serve every role. */
export function ignoredOptions(settings: Settings): string[] {
  const { store, role, flexDir, volumeControllers } = settings;
  const needs: readonly (readonly [met: boolean, condition: string, keys: readonly Key[]])[] = [
    [store === 'kubernetes', 'without --store kubernetes', ['namespace', 'volumeControllers', ...FAILOVER, ...CLAIMS]],
    [role !== 'node', 'with --role node', ['volumeControllers', ...FAILOVER, ...CLAIMS]],
    [volumeControllers !== 'off', 'with --volume-controllers off', CLAIMS],
    [role !== 'controller', 'with --role controller', ['kubeletDir', 'flexInline']],
    [Boolean(flexDir), 'without --flex-dir', ['flexInline']],
  ];
  const ignored = new Map<string, string>();
  for (const [met, condition, keys] of needs.toReversed()) {
    for (const flag of met ? [] : flagsGiven(settings, keys)) ignored.set(flag, `${flag} has no effect ${condition}.`);
  }
  return [...ignored.values()];
}

function flagsGiven(settings: Settings, keys: readonly Key[]): string[] {
  return keys
    .filter((key) => settings[key] !== undefined && settings[key] !== '')
    .map((key) => `--${key.replace(/[A-Z]/g, '-$&').toLowerCase()}`);
}
