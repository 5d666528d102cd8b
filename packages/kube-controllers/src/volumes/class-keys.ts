import { parseSettings, z } from '@hawser/sdk';

type ClassParameters = Readonly<Record<string, string>>;

/** Keys with this prefix are for the provisioner and the snapshotter. The engine ignores all but a few. */
export const RESERVED = 'csi.storage.k8s.io/';

const secretKeys = (...uses: string[]): string[] => uses.flatMap((use) => [`${use}-name`, `${use}-namespace`]);

// These are the keys that the standard sidecars take, whether or not Hawser has a use for them.
const STORAGE_CLASS = [
  'fstype',
  ...secretKeys('secret', 'provisioner-secret'),
  ...secretKeys('controller-publish-secret', 'controller-expand-secret', 'controller-modify-secret'),
  ...secretKeys('node-stage-secret', 'node-publish-secret', 'node-expand-secret'),
];
const SNAPSHOT_CLASS = [
  ...secretKeys('snapshotter-secret', 'snapshotter-list-secret'),
  ...secretKeys('group-snapshotter-secret', 'group-snapshotter-get-secret'),
];

/** A mistyped key of a Secret would leave the class running on the driver's own credentials. */
function refusingAllBut(keys: readonly string[]): (parameters: ClassParameters) => void {
  const schema = z.object(Object.fromEntries(keys.map((key) => [RESERVED + key, z.string().optional()])));
  return (parameters) => {
    const reserved = Object.entries(parameters).filter(([key]) => key.toLowerCase().startsWith(RESERVED));
    parseSettings(schema, Object.fromEntries(reserved), 'parameter');
  };
}

export const checkStorageClassKeys = refusingAllBut(STORAGE_CLASS);
export const checkSnapshotClassKeys = refusingAllBut(SNAPSHOT_CLASS);
