import { createLogger } from '@hawser/sdk';
import { expect, it, jest } from '@jest/globals';
import { pass, useVirtualClock } from '../../../sdk/test/rig/world.js';
import { PODS } from '../../src/kinds.js';
import { OldController } from '../../src/takeover/old-controller.js';
import { watchedCluster } from './rig.js';

useVirtualClock();

it("knows ZFS LocalPV's controller, which has no Leases, by its pod", async () => {
  const { client, put, change } = watchedCluster();
  const [events, { signal }] = [{ record: jest.fn() }, new AbortController()];
  const pod = (name) => put(PODS, { metadata: { name, namespace: 'openebs', labels: { app: `openebs-zfs-${name}` } } });
  const [, { metadata }] = [pod('node'), pod('controller')];
  const old = new OldController('zfs.csi.openebs.io', client, events, createLogger('silent'));
  await old.watch(signal);
  expect(await old.isStopped(signal)).toBe(false);
  expect(events.record.mock.calls[0][3]).toContain('still has the pod openebs/controller');
  change(PODS, metadata, { status: { phase: 'Failed' } });
  await pass(1000);
  expect(await old.isStopped(signal)).toBe(true);
});
