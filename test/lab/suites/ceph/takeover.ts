import { beforeAll, it } from '@jest/globals';
import { selfMadeCephCsi } from '../../ceph-csi/layouts.js';
import { type Drivers, takeOverAndGiveBack } from '../../ceph-csi/scenario.js';
import { startSuccessor } from '../../ceph-csi/successor.js';
import { addCsiUsers } from '../../ceph-csi/users.js';
import type { Harness } from './harness.js';

/** A namespace and a group keep it apart from the other tests. `npm run test:long -- ceph-takeover` has the rest. */
const SITE = {
  clusterID: 'rook-ceph',
  prefix: 'rook-ceph.',
  rbd: { radosNamespace: 'rook' },
  cephFS: { subvolumeGroup: 'rook' },
};

export function takeoverTests(getHarness: () => Harness) {
  let drivers: Drivers;
  beforeAll(async () => {
    const harness = getHarness();
    const [users] = await Promise.all([addCsiUsers(harness.lab), harness.sh('rbd namespace create rbd/rook')]);
    drivers = {
      harness,
      site: SITE,
      old: selfMadeCephCsi(harness.lab, SITE),
      hawser: await startSuccessor(harness, SITE, users),
    };
  });

  it.each([{ pool: 'rbd', imageFeatures: 'layering' }, { fsName: 'cephfs' }])(
    'serves, copies and deletes what it made with %j',
    (parameters) => takeOverAndGiveBack(drivers, parameters, { inFull: false, seed: 'lab' }),
  );
}
