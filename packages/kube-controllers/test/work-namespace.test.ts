import { PermissionDenied, createLogger } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { fakeCluster } from '../../../test/fake-cluster.js';
import { BACKENDS, CAPACITIES, CONFIG_MAPS } from '../src/kinds.js';
import { adoptWorkNamespaces } from '../src/volumes/work-namespace.js';

it('moves intents out of former work namespaces, and keeps one on record that it may not read', async () => {
  const { client, put, all } = fakeCluster();
  client.list = async (resource, { namespace }) => {
    if (namespace === 'locked') throw new PermissionDenied('Forbidden.');
    return all(resource).filter(({ metadata }) => metadata.namespace === namespace);
  };
  put(BACKENDS, { metadata: { name: 'ceph' }, status: { workNamespaces: { locked: true, old: true } } });
  const labels = { 'hawser.dev/order': '', 'hawser.dev/backend': 'ceph' };
  put(CONFIG_MAPS, { metadata: { name: 'pvc-1', namespace: 'old', labels }, data: { order: '{}' } });
  put(CAPACITIES, { metadata: { name: 'stale', namespace: 'old' } });
  const warnings = [];
  const events = { record: (_subject, _type, _reason, message) => warnings.push(message) };
  const engine = { name: 'ceph', log: createLogger('silent') };

  await adoptWorkNamespaces({ client, engine, events, namespace: 'new' }, new AbortController().signal);
  expect(all(CONFIG_MAPS)).toMatchObject([
    { metadata: { name: 'pvc-1', namespace: 'new', labels }, data: { order: '{}' } },
  ]);
  expect(all(CAPACITIES)).toEqual([]);
  expect(all(BACKENDS)[0].status.workNamespaces).toEqual({ locked: true, new: true });
  expect(warnings).toEqual([expect.stringContaining('"locked"')]);
});
