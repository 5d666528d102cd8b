import { PermissionDenied, createLogger } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { fakeCluster } from '../../../test/fake-cluster.js';
import { BACKENDS, CAPACITIES, CONFIG_MAPS, VOLUMES } from '../src/kinds.js';
import { adoptWorkNamespaces } from '../src/volumes/work-namespace.js';

it('moves intents and kept PVs out of former work namespaces, and keeps one on record that it may not read', async () => {
  const { client, put, all } = fakeCluster();
  client.list = async (resource, { namespace, labelSelector }) => {
    if (namespace === 'locked') throw new PermissionDenied('Forbidden.');
    const [label] = labelSelector.split(/[,=]/);
    return all(resource).filter(({ metadata }) => metadata.namespace === namespace && label in metadata.labels);
  };
  put(BACKENDS, { metadata: { name: 'ceph' }, status: { workNamespaces: { locked: true, old: true } } });
  const labels = { 'hawser.dev/order': '', 'hawser.dev/backend': 'ceph' };
  put(CONFIG_MAPS, { metadata: { name: 'pvc-1', namespace: 'old', labels }, data: { order: '{}' } });
  put(CAPACITIES, { metadata: { name: 'stale', namespace: 'old', labels } });
  const kept = { name: 'moving-pvc-2', namespace: 'old', labels: { 'hawser.dev/replaced-volume': '' } };
  put(CONFIG_MAPS, { metadata: kept, data: { 'volume.json': '{"metadata": {"name": "pvc-2"}, "spec": {}}' } });
  const warnings = [];
  const events = { record: (_subject, _type, _reason, message) => warnings.push(message) };
  const engine = { name: 'ceph', log: createLogger('silent') };

  await adoptWorkNamespaces({ client, engine, events, namespace: 'new' }, new AbortController().signal);
  expect(all(CONFIG_MAPS)).toMatchObject([
    { metadata: { name: 'pvc-1', namespace: 'new', labels }, data: { order: '{}' } },
    { metadata: { name: 'moving-pvc-2', namespace: 'new' } },
  ]);
  expect(all(VOLUMES)).toMatchObject([{ metadata: { name: 'pvc-2' } }]);
  expect(all(CAPACITIES)).toEqual([]);
  expect(all(BACKENDS)[0].status.workNamespaces).toEqual({ locked: true, new: true });
  expect(warnings).toEqual([expect.stringContaining('"locked"')]);
});
