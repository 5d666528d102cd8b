import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe } from '@jest/globals';
import { rollingTests } from './rolling.js';
import { type Kind, MIB, type Site, thisMachine } from './site.js';
import { useStore } from './stores.js';
import { takeoverTests } from './takeover.js';

// Without CAP_SYS_RESOURCE, ext4 does not grow while it is mounted.
const EXT4 = { name: 'ext4', fsType: 'ext4', growsLate: true };
const XFS = { name: 'xfs', fsType: 'xfs', size: 320 * MIB };
const RAW = { name: 'raw', block: true };
const DIRECTORY = { name: 'directory', parameters: { type: 'directory' }, unbounded: true };

const KINDS: Kind[] = [
  EXT4,
  XFS,
  { name: 'btrfs', fsType: 'btrfs', size: 256 * MIB },
  RAW,
  DIRECTORY,
  { ...RAW, name: 'read-only-raw', readOnly: true },
  { ...EXT4, name: 'read-only-ext4', readOnly: true, mountOnly: true },
  { ...EXT4, name: 'flex', via: 'flex' },
  { ...DIRECTORY, name: 'flex-directory', via: 'flex', mountOnly: true },
  { ...XFS, name: 'by-hand', via: 'hand', mountOnly: true },
  { ...RAW, name: 'raw-by-hand', via: 'hand', mountOnly: true },
];

const localSite = (openStore: () => Promise<string[]>) => async (): Promise<Site> => {
  const store = await openStore();
  return {
    machine: await thisMachine(),
    backend: 'local',
    flags: () => store,
    stored: async (dataDirs) =>
      dataDirs
        .map((dir) => join(dir, 'backends/local'))
        .filter(existsSync)
        // The top holds the back end's own folders.
        .flatMap((dir) => readdirSync(dir, { recursive: true, encoding: 'utf8' }).filter((path) => path.includes('/'))),
  };
};

export function localTests() {
  describe('taken over on the embedded store', () => takeoverTests(localSite(useStore('embedded')), KINDS));
  describe('rolling', () => rollingTests(localSite(useStore('etcd')), [EXT4, XFS, RAW, DIRECTORY], { scope: 'node' }));
}

export function localOnEtcdTests() {
  // A copy does not depend on the store, so the slow ones are not made twice.
  const quick = KINDS.map((kind) => (kind.size ? { ...kind, mountOnly: true } : kind));
  takeoverTests(localSite(useStore('etcd')), quick);
}
