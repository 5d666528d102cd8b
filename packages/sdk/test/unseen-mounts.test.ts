import { expect, it } from '@jest/globals';
import { refuseUnseenMounts } from '../src/engine/node/unseen-mounts.js';
import { MountTable } from '../src/host/mount-table.js';

const at = (kubelet, uid = 'uid-1') => `${kubelet}/pods/${uid}/volumes/kubernetes.io~csi/pv/mount`;
const tableOf = (paths) => new MountTable(paths.map((path) => `9 1 7:0 / ${path} rw - ext4 /dev/loop0 rw\n`).join(''));
const start = (own, nodes) => () =>
  refuseUnseenMounts([{ handle: 'h', path: at('/kubelet'), pod: { uid: 'uid-1' } }], tableOf(own), () =>
    tableOf(nodes),
  );

it.each(['/kubelet', '/behind/a/link'])("refuses to start if only the node sees a pod's mount, under %s", (folder) => {
  expect(start([], [at(folder)])).toThrow(`mounted on this node at ${at(folder)}, which Hawser cannot see`);
});

it('starts if it sees the mount, or if that is gone from the node too', () => {
  expect(start([at('/kubelet')], [at('/kubelet')])).not.toThrow();
  expect(start([], [at('/kubelet', 'uid-2')])).not.toThrow();
});
