import { Conflict, EVENTS, EventRecorder, type KubeClient, NODES, Watch, connectKube, watchUids } from '@hawser/kube';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { type KubeAccess, reachKube } from './kube-access.js';
import { type KubeLab, eventually } from './labs.js';
import { log } from './shared-stores.js';

const MAPS = { apiVersion: 'v1', kind: 'ConfigMap', plural: 'configmaps' };
const CLAIMS = { apiVersion: 'v1', kind: 'PersistentVolumeClaim', plural: 'persistentvolumeclaims' };

/** The general part of `@hawser/kube`, against the lab's API server. */
export function describeKubeClient(lab: () => KubeLab) {
  describe('the Kubernetes client', () => {
    const ending = new AbortController();
    const { signal } = ending;
    const named = (name: string) => ({ name, namespace: 'default' });
    let access: KubeAccess, client: KubeClient;

    beforeAll(async () => {
      access = await reachKube(lab());
      client = await connectKube(access);
    });
    afterAll(() => {
      ending.abort();
      client.close();
      access.close();
    });

    it('creates, replaces, patches and deletes, and reports each lost race', async () => {
      const name = named('life');
      const first = await client.create(MAPS, { metadata: name, data: { a: '1' } }, signal);
      await expect(client.create(MAPS, { metadata: name }, signal)).rejects.toMatchObject({ code: 'AlreadyExists' });
      await client.replace(MAPS, { ...first, data: { a: '2', b: '3' } }, signal);
      await expect(client.replace(MAPS, first, signal)).rejects.toBeInstanceOf(Conflict);
      const patched = await client.patch(MAPS, name, { data: { a: null } }, signal);
      expect(patched.data).toEqual({ b: '3' });
      expect(await client.list(MAPS, { fieldSelector: 'metadata.name=life' }, signal)).toEqual([patched]);
      await expect(client.delete(MAPS, first.metadata, signal)).rejects.toBeInstanceOf(Conflict);
      expect(await client.delete(MAPS, patched.metadata, signal)).toBe(true);
      expect(await client.delete(MAPS, name, signal)).toBe(false);
      expect(await client.get(MAPS, name, signal)).toBeUndefined();
      await expect(client.patch(MAPS, name, {}, signal)).rejects.toMatchObject({ code: 'NotFound' });
    });

    it("applies its own fields, and leaves others'", async () => {
      const metadata = named('applied');
      await client.apply(MAPS, { metadata, data: { a: '1', b: '1' } }, signal);
      await client.patch(MAPS, metadata, { data: { b: 'edited', theirs: '1' } }, signal);
      expect((await client.apply(MAPS, { metadata, data: { b: '2' } }, signal)).data).toEqual({ b: '2', theirs: '1' });
    });

    it('sets a status', async () => {
      const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
      await client.create(CLAIMS, { metadata: named('claim'), spec }, signal);
      const status = { conditions: [{ type: 'Resizing', status: 'True' }] };
      expect(await client.patchStatus(CLAIMS, named('claim'), { status }, signal)).toMatchObject({ status });
    });

    it('does not take a missing kind for a missing object, nor an odd name for a path', async () => {
      const unknown = { apiVersion: 'hawser.dev/v1alpha1', kind: 'Nothing', plural: 'nothings' };
      await expect(client.get(unknown, { name: 'a' }, signal)).rejects.toThrow(/install its definition/);
      for (const name of ['', '.', '..', 'a/status']) {
        await expect(client.delete(MAPS, named(name), signal)).rejects.toMatchObject({ code: 'InvalidArgument' });
      }
      await expect(client.create(MAPS, { metadata: named('UPPER') }, signal)).rejects.toThrow(/RFC 1123/);
    });

    it('keeps a trimmed copy of what it watches', async () => {
      const watch = new Watch(client, NODES, { log, trim: (node) => ({ ...node, status: undefined }) });
      await watch.start(signal);
      await client.patch(NODES, { name: 'node1' }, { metadata: { labels: { seen: 'yes' } } }, signal);
      await eventually(() => expect(watch.get('node1')?.metadata.labels?.seen).toBe('yes'), 10_000, 20);
      expect(watch.list().map(({ kind, status }) => [kind, status])).toEqual(Array(2).fill(['Node', undefined]));
    });

    it('follows only what passes a filter, or only the UIDs, from an empty start', async () => {
      const selector = { labelSelector: 'followed', log };
      const filter = ({ data }) => data.wanted === 'yes';
      const watch = new Watch(client, MAPS, { ...selector, filter });
      const [exists] = await Promise.all([watchUids(client, MAPS, selector, signal), watch.start(signal)]);
      const map = { metadata: { ...named('followed'), labels: { followed: '' } }, data: { wanted: 'yes' } };
      const { metadata } = await client.create(MAPS, map, signal);
      const shows = (...wanted: unknown[]) =>
        eventually(() => expect([exists(metadata.uid), watch.list().length]).toEqual(wanted), 10_000, 20);
      await shows(true, 1);
      expect((await watchUids(client, MAPS, selector, signal))(metadata.uid)).toBe(true);
      await client.patch(MAPS, metadata, { data: { wanted: 'no' } }, signal);
      await shows(true, 0);
      await client.delete(MAPS, named('followed'), signal);
      await shows(false, 0);
    });

    it('counts a repeated Event, even after the first has expired', async () => {
      const recorder = new EventRecorder(client, { component: 'test', log });
      const subject = await client.create(MAPS, { metadata: named('subject') }, signal);
      const record = (times: number) => {
        for (let n = 0; n < times; n++) recorder.record(subject, 'Warning', 'Tested', 'It was tested.');
        return recorder.flush().then(() => client.list(EVENTS, { fieldSelector: 'reason=Tested' }, signal));
      };
      const events = await record(5);
      expect(events).toMatchObject([{ count: 5, type: 'Warning', involvedObject: { uid: subject.metadata.uid } }]);
      await client.delete(EVENTS, events[0].metadata, signal);
      expect(await record(1)).toMatchObject([{ count: 6 }]);
    });
  });
}
