// The chart's policies for nodes, tried with the tokens of node pods. Honest writes are made by the sdk's own code.
import { type KubeClient, connectKube, openKubeStore } from '@hawser/kube';
import { backgroundCall } from '@hawser/sdk';
import type { Store } from '@hawser/sdk/store';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { RESOURCES, RecordMapper } from '../../packages/kube/src/store/record-mapper.js';
import { CONTROLLER, TASK_FORMAT, agentTag } from '../../packages/sdk/src/cluster/formats.js';
import { TaskClient } from '../../packages/sdk/src/cluster/task-client.js';
import { TaskServer } from '../../packages/sdk/src/cluster/task-server.js';
import { SnapshotAttempts } from '../../packages/sdk/src/engine/controller/attempts.js';
import { KeyMaking } from '../../packages/sdk/src/engine/encryption/key-making.js';
import { deleteWithKey } from '../../packages/sdk/src/engine/encryption/key-removal.js';
import { JobTracker } from '../../packages/sdk/src/engine/jobs/tracker.js';
import { delegated } from '../../packages/sdk/src/engine/remote/delegation.js';
import { labelRecords } from '../../packages/sdk/src/engine/remote/label-records.js';
import { StoredLabels } from '../../packages/sdk/src/engine/remote/stored-labels.js';
import { snapshotName } from '../../packages/sdk/src/engine/volumes/names.js';
import { Events } from '../../packages/sdk/src/events.js';
import { Fencing } from '../../packages/sdk/src/ledger/fencing.js';
import { HOLD_FORMAT, holderSchema, tagsOf } from '../../packages/sdk/src/ledger/hold.js';
import { Ledger } from '../../packages/sdk/src/ledger/ledger.js';
import { HoldObservation } from '../../packages/sdk/src/ledger/observation.js';
import { handleTag, nodeTag } from '../../packages/sdk/src/store/records.js';
import { type KubeAccess, installAccounts, reachKube } from './kube-access.js';
import { type KubeLab, eventually } from './labs.js';
import { log } from './shared-stores.js';

const [BACKEND, NAMESPACE] = ['rights', 'hawser'];
/** The names of these two nodes' records are hashed, and differ only in the hash. */
const [LONG, TWIN] = ['1', '2'].map((end) => `${'long.node-'.repeat(22)}${end}`);
const NODES = ['alpha', 'beta', LONG, TWIN];
const KEY = 'hawser.dev/key';

const OTHERS_HOLD = /only its own hold.*controller's pod/;
const BACKWARDS = /only moves forwards/;
const UNREADABLE = /cannot read/;
const OWNER = /finalizer or another owner/;
const FOUND_BY = /keep its key and its labels/;
const NOT_ITS_TASK = /only answer its own tasks/;
const NOT_ITS_RECORD = /only its own StorageNode and heartbeat/;

const FLAGS = Object.keys(holderSchema.shape).filter((field) => holderSchema.shape[field].safeParse(true).success);

const mapper = new RecordMapper(BACKEND, NAMESPACE);

export function describeNodeRights(lab: () => KubeLab) {
  describe("a node's token", () => {
    const ending = new AbortController();
    const { signal } = ending;
    const call = backgroundCall(log, signal);
    const supervisor = { run: (_name, work) => void work(signal).catch(() => undefined) };
    const fencer = { reach: 'client', fence: async () => undefined, unfence: async () => undefined };
    type Actor = { node: string; client: KubeClient; store: Store; ledger: Ledger; fencing: Fencing };
    let access: KubeAccess, alpha: Actor, beta: Actor, long: Actor, twin: Actor, controller: Actor, nameless: Actor;
    let made = 0;

    async function actor(node: string, account: string, ...binding: string[]): Promise<Actor> {
      const token = await lab().kubectl('create', 'token', `hawser-${account}`, '-n', NAMESPACE, ...binding);
      const kubeconfig = access.kubeconfigOf(token);
      const store = await openKubeStore({ backend: BACKEND, namespace: NAMESPACE, kubeconfig, log });
      const ledger = new Ledger(store, new Events(log), 'client');
      return { node, client: await connectKube({ kubeconfig }), store, ledger, fencing: new Fencing(ledger, fencer) };
    }

    const refused = (writing: Promise<unknown>, message: RegExp) =>
      expect(writing).rejects.toMatchObject({ code: 'PermissionDenied', message: expect.stringMatching(message) });
    const read = (collection, key: string) =>
      controller.client.get(RESOURCES[collection], mapper.nameOf(collection, key), signal);
    const remove = ({ client }: Actor, collection, key: string) =>
      client.delete(RESOURCES[collection], mapper.nameOf(collection, key), signal);
    const objectOf = (collection, key: string, value: object, tags: string[] = []) =>
      mapper.objectOf(collection, { key, value: { version: 1, ...value }, tags, expected: undefined });
    const create = ({ client }: Actor, collection, object) => client.create(RESOURCES[collection], object, signal);
    async function edit({ client }: Actor, collection, key: string, change: (object) => unknown) {
      const object = await read(collection, key);
      change(object);
      return client.replace(RESOURCES[collection], object, signal);
    }

    beforeAll(async () => {
      const kube = lab();
      [access] = await Promise.all([reachKube(kube), installAccounts(kube)]);
      // These nodes have no kubelet, so their pods never start.
      await kube.apply(
        ...NODES.flatMap((nodeName, index) => [
          { apiVersion: 'v1', kind: 'Node', metadata: { name: nodeName } },
          {
            apiVersion: 'v1',
            kind: 'Pod',
            metadata: { name: `node-${index}`, namespace: NAMESPACE },
            spec: {
              nodeName,
              serviceAccountName: 'hawser-node',
              tolerations: [{ operator: 'Exists' }],
              containers: [{ name: 'hawser', image: 'none' }],
            },
          },
        ]),
      );
      [controller, nameless, alpha, beta, long, twin] = await Promise.all([
        actor('controller', 'controller'),
        actor('alpha', 'node'),
        ...NODES.map((node, at) => actor(node, 'node', '--bound-object-kind=Pod', `--bound-object-name=node-${at}`)),
      ]);
      // The API server takes a moment to enforce a new policy.
      for (const collection of ['holds', 'nodes', 'tasks', 'labels']) {
        const [key, value] = ['early', { holders: [], history: [] }];
        await eventually(async () => {
          await remove(controller, collection, key);
          await refused(create(nameless, collection, objectOf(collection, key, value)), /names no node/);
        });
      }
    }, 120_000);

    afterAll(async () => {
      ending.abort();
      for (const one of [controller, nameless, alpha, beta, long, twin]) {
        one?.client.close();
        await one?.store.close();
      }
      access?.close();
      await lab().kubectl('delete', 'nodes', ...NODES, '--ignore-not-found');
    });

    it('writes no heartbeat if it names no node', () =>
      refused(create(nameless, 'heartbeats', objectOf('heartbeats', 'alpha', {})), /names no node.*restrictNodes/));

    describe('on holds', () => {
      const holderOf = (node: string, mode = 'ReadWriteOnce', handle = `hv1:${BACKEND}::volume`) => ({
        ...{ token: `token-${made++}`, node, bootId: 'boot', handle, ref: 'volume', mode },
        ...{ failover: 'auto', state: 'held', pods: [], since: 'today' },
      });
      async function take({ ledger, node }: Actor, key: string, ...how: string[]) {
        const holder = holderOf(node, ...how);
        await ledger.take(key, holder, call);
        return holder;
      }
      const nodesOn = async (key: string) => (await controller.ledger.get(key, call))?.holders.map(({ node }) => node);

      it('takes, changes and releases its own, alone and beside others', async () => {
        const [own, other] = [await take(alpha, 'life', 'ReadWriteMany'), await take(long, 'life', 'ReadWriteMany')];
        await alpha.ledger.recordClient('life', own, 'client', call);
        const pods = [{ uid: 'a', name: 'b', namespace: 'c', readOnly: false }];
        await alpha.ledger.admitPods('life', own, pods, call);
        const rest = { ...Object.fromEntries(FLAGS.map((flag) => [flag, false])), problem: 'a', condition: 'b' };
        const limits = { maxReadIops: 1, maxWriteIops: 0, maxReadBps: 2 ** 40, maxWriteBps: 4 };
        const { after } = await alpha.ledger.changeHolder('life', own.token, call, (now) => ({
          ...now,
          ...rest,
          limits,
        }));
        // A new field of a holder must be tried here.
        expect(Object.keys(after).sort()).toEqual(Object.keys(holderSchema.shape).sort());
        await long.fencing.release('life', other, call);
        await alpha.fencing.release('life', own, call);
        expect(await read('holds', 'life')).toBeUndefined();
      });

      it('takes over from a fenced node, which lifts its own fence once it has detached', async () => {
        const lost = await take(alpha, 'fenced');
        await alpha.ledger.recordClient('fenced', lost, 'client', call);
        await controller.fencing.revoke('fenced', lost.token, 'a test', call);
        for (let line = 0; line < 20; line++) await controller.ledger.annotate('fenced', `Line ${line}.`, call);
        const next = await take(beta, 'fenced');
        const hostile = [
          (hold) => (hold.spec.holders[0].state = 'held'),
          (hold) => (hold.spec.holders[0].client = 'another'),
          (hold) => delete hold.spec.holders[0].client,
          (hold) => hold.spec.holders.shift(),
        ];
        for (const change of hostile) await refused(edit(alpha, 'holds', 'fenced', change), BACKWARDS);
        await refused(
          edit(beta, 'holds', 'fenced', (hold) => (hold.spec.holders[0].detached = true)),
          OTHERS_HOLD,
        );
        await alpha.fencing.release('fenced', lost, call);
        expect(await nodesOn('fenced')).toEqual(['beta']);

        await beta.fencing.revoke('fenced', next.token, 'by hand, in its own pod', call);
        await refused(remove(beta, 'holds', 'fenced'), BACKWARDS);
        await beta.fencing.release('fenced', next, call);
        expect(await nodesOn('fenced')).toBeUndefined();
      });

      it("observes an idle volume, and ends a deletion only if the volume is a node's", async () => {
        await (await HoldObservation.begin(alpha.store, 'idle', call)).end(call);
        await HoldObservation.begin(controller.store, 'idle', call);
        await take(beta, 'idle', 'Delete', `hv1:${BACKEND}:0123abcd:volume`);
        await take(alpha, 'idle', 'Delete', `hv1:${BACKEND}:0123abcd:volume`);
        await alpha.ledger.endDeletions('idle', call);
        expect(await read('holds', 'idle')).toBeUndefined();
        await take(controller, 'idle', 'Delete');
        await refused(alpha.ledger.endDeletions('idle', call), OTHERS_HOLD);
      });

      it('joins and leaves a volume that hundreds of nodes share, within what a policy may cost', async () => {
        const pods = [{ uid: 'a', name: 'b', namespace: 'c', readOnly: false }];
        const holders = Array.from({ length: 500 }, (_, index) => {
          const holder = { ...holderOf(`node-${index}`, 'ReadWriteMany'), pods };
          return { ...holder, tags: tagsOf(holder) };
        });
        const hold = { version: 1, key: 'crowd', holders, history: [] };
        await create(controller, 'holds', objectOf('holds', 'crowd', hold, HOLD_FORMAT.tags(hold)));
        await alpha.fencing.release('crowd', await take(alpha, 'crowd', 'ReadWriteMany'), call);
        expect(await nodesOn('crowd')).toHaveLength(500);
      });

      it('loses a race as a race, and not as a refusal', async () => {
        await take(alpha, 'race', 'ReadOnlyMany');
        const { revision: expected, value } = await alpha.store.get('holds', 'race', signal);
        await take(beta, 'race', 'ReadOnlyMany');
        expect(await alpha.store.put('holds', { key: 'race', value, tags: [], expected }, signal)).toBeUndefined();
        expect(await alpha.store.delete('holds', 'race', expected, signal)).toBe(false);
      });

      describe("beside another node's", () => {
        let theirs;
        beforeAll(async () => {
          theirs = await take(beta, 'theirs');
          await take(beta, 'shared', 'ReadWriteMany');
          await take(alpha, 'shared', 'ReadWriteMany', 'by-another-handle');
          await controller.ledger.annotate('shared', 'A line.', call);
        });

        it('cannot release, fence or delete that, and says where to fence', async () => {
          await refused(alpha.ledger.release('theirs', theirs, call), OTHERS_HOLD);
          await refused(alpha.fencing.revoke('theirs', theirs.token, 'a test', call), OTHERS_HOLD);
          await refused(alpha.ledger.annotate('theirs', 'A line.', call), OTHERS_HOLD);
          await refused(remove(alpha, 'holds', 'shared'), OTHERS_HOLD);
          await refused(alpha.ledger.take('new', holderOf('beta'), call), OTHERS_HOLD);
        });

        it.each([
          ['theirs', 'ReadWriteOnce'],
          ['theirs', 'ReadOnlyMany'],
          ['theirs', 'Delete'],
          ['shared', 'ReadWriteOnce'],
        ])('cannot join %s as %s', (key, mode) =>
          refused(
            edit(alpha, 'holds', key, (hold) => hold.spec.holders.push(holderOf('alpha', mode))),
            /beside a holder that excludes it/,
          ),
        );

        const own = (fields: object) => (hold) => Object.assign(hold.spec.holders[1], fields);
        const dropping = (tag: string) => (hold) => delete hold.metadata.labels[`tag.hawser.dev/${tag}`];
        const gone = { apiVersion: 'v1', kind: 'Node', name: 'alpha', uid: 'gone' };
        it.each([
          ['remove the other holder', (hold) => hold.spec.holders.shift(), OTHERS_HOLD],
          ['change its client', (hold) => (hold.spec.holders[0].client = 'x'), OTHERS_HOLD],
          ['call it its own', (hold) => (hold.spec.holders[0].node = 'alpha'), OTHERS_HOLD],
          ['give its own holder away', own({ node: 'beta' }), OTHERS_HOLD],
          ['change its own mode', own({ mode: 'ReadWriteOnce' }), BACKWARDS],
          ['skip a fence', own({ state: 'fenced' }), BACKWARDS],
          ['detach ahead of a fence', own({ detached: true }), BACKWARDS],
          ['copy a token', (hold) => (hold.spec.holders[1].token = hold.spec.holders[0].token), UNREADABLE],
          ['raise the version', (hold) => (hold.spec.version = 2), UNREADABLE],
          ['leave out a field', own({ since: undefined }), UNREADABLE],
          ['write a pod that cannot be read', own({ pods: [{ uid: 'a' }] }), UNREADABLE],
          ['write a limit that others would drop', own({ limits: { more: 1 } }), UNREADABLE],
          ['write a line that cannot be read', (hold) => hold.spec.history.push({ at: 'now' }), /history/],
          ['erase the history', (hold) => (hold.spec.history = []), /history/],
          ['change the key', (hold) => (hold.spec.key = hold.metadata.annotations[KEY] = 'other'), FOUND_BY],
          ["change the key's annotation", (hold) => (hold.metadata.annotations[KEY] = 'other'), FOUND_BY],
          ['change the back end', (hold) => (hold.metadata.labels['hawser.dev/backend'] = 'other'), FOUND_BY],
          ["drop the other node's label", dropping(nodeTag('beta')), FOUND_BY],
          ["drop the other handle's label", dropping(handleTag(`hv1:${BACKEND}::volume`)), FOUND_BY],
          ['add an owner', (hold) => (hold.metadata.ownerReferences = [gone]), OWNER],
          ['add a finalizer', (hold) => (hold.metadata.finalizers = ['example.com/keep']), OWNER],
        ])('cannot %s', (_what, change, message) => refused(edit(alpha, 'holds', 'shared', change), message));

        it.each(FLAGS)('cannot write the flag %s as text', (flag) =>
          expect(edit(alpha, 'holds', 'shared', own({ [flag]: 'yes' }))).rejects.toThrow(/cannot read|of type boolean/),
        );

        it('cannot pass a hold of its own off as that one', async () => {
          const value = { key: 'theirs', holders: [{ ...theirs, node: 'alpha' }], history: [] };
          const forged = objectOf('holds', 'theirs', value, [nodeTag('alpha'), handleTag(theirs.handle)]);
          await create(alpha, 'holds', { ...forged, metadata: { ...forged.metadata, name: `${BACKEND}.forged` } });
          const listed = (await controller.ledger.list(undefined, call)).filter(({ key }) => key === 'theirs');
          expect(listed).toMatchObject([{ holders: [{ node: 'beta' }] }]);
          const watched = [];
          await controller.ledger.watch(undefined, (key, hold) => key === 'theirs' && watched.push(hold), call);
          expect(watched).toEqual(listed);
        });
      });
    });

    describe.each(['nodes', 'heartbeats'] as const)('on %s', (collection) => {
      const valueOf = (name: string) => ({ version: 1, name, publicKey: 'key', probe: { port: 9810, key: 'secret' } });
      async function publish({ store, node }: Actor, key = node) {
        const expected = (await store.get(collection, key, signal))?.revision;
        return store.put(collection, { key, value: valueOf(key), tags: [], expected }, signal);
      }

      it("writes its own, and no other node's", async () => {
        await refused(publish(alpha, 'beta'), /finalizer or another owner/);
        await refused(create(alpha, collection, objectOf(collection, 'beta', valueOf('beta'))), NOT_ITS_RECORD);
        for (const one of [alpha, beta, long, twin, alpha, long]) expect(await publish(one)).toBeDefined();
        expect((await controller.store.get(collection, LONG, signal)).value).toEqual(valueOf(LONG));

        for (const [one, { node }] of [
          [alpha, beta],
          [long, twin],
          [long, beta],
          [alpha, long],
        ]) {
          const asOwn = (object) => {
            const { metadata, spec } = objectOf(collection, one.node, valueOf(one.node));
            Object.assign(object, { spec }).metadata.annotations = metadata.annotations;
            object.metadata.ownerReferences = [];
          };
          await refused(edit(one, collection, node, asOwn), NOT_ITS_RECORD);
          await refused(remove(one, collection, node), NOT_ITS_RECORD);
        }
        await refused(
          edit(alpha, collection, 'alpha', (object) => (object.metadata.annotations[KEY] = 'beta')),
          NOT_ITS_RECORD,
        );
      });

      it('restores its own after an edit', async () => {
        for (const one of [alpha, long]) {
          await edit(controller, collection, one.node, ({ metadata }) =>
            Object.assign(metadata, { labels: {}, annotations: {} }),
          );
          await publish(one);
          expect((await read(collection, one.node)).metadata.annotations[KEY]).toBe(one.node);
        }
      });
    });

    it("cannot write a leader's Lease", async () => {
      const lease = (name: string) => {
        const { metadata, spec } = objectOf('heartbeats', 'alpha', {});
        return { metadata: { ...metadata, ...mapper.leaseOf(name) }, spec };
      };
      await refused(create(alpha, 'heartbeats', lease('alpha')), NOT_ITS_RECORD);
      const held = await create(controller, 'heartbeats', lease('failover'));
      await refused(alpha.client.replace(RESOURCES.heartbeats, held, signal), NOT_ITS_RECORD);
      await refused(alpha.client.delete(RESOURCES.heartbeats, mapper.leaseOf('failover'), signal), NOT_ITS_RECORD);
    });

    describe('on tasks', () => {
      const coreOf = ({ store, node }: Actor) => ({ store, supervisor, log, operations: {}, machine: { node } });
      const work = (node: string, fields = {}) => ({
        ...{ kind: 'work', service: 'chores', node, state: 'pending', asker: 'a', summary: '', work: '{}' },
        ...fields,
      });
      const taskOf = (key: string, task) => objectOf('tasks', key, task, TASK_FORMAT.tags(task));
      const request = (text: string) => work(CONTROLLER, { service: 'node-requests', work: text });

      it('answers its own', async () => {
        const server = new TaskServer(coreOf(long), LONG);
        server.add('chores', { perform: async (chore) => chore ?? Promise.reject(new Error('No chore.')) });
        await server.watch(signal);
        const asking = { ...call, signal: AbortSignal.any([signal, AbortSignal.timeout(60_000)]) };
        const tasks = new TaskClient(coreOf(controller));
        expect(await tasks.ask('chores', LONG, 'sweep', asking)).toBe('sweep');
        await expect(tasks.ask('chores', LONG, null, asking)).rejects.toThrow('No chore.');
      });

      it('asks the controller in its own name', async () => {
        const server = new TaskServer(coreOf(controller), CONTROLLER);
        server.add('node-requests', { perform: (asked) => Promise.reject(new Error(`Heard ${asked.method}.`)) });
        await server.watch(signal);
        const parts = { name: BACKEND, volumes: {}, fencer: {}, statics: {}, grants: {} };
        const { volumes, fencer: fences, statics, grants } = delegated(parts, coreOf(alpha));
        const awkward = 'a","node":"beta\\ é\n';
        await expect(volumes.label('a', { contents: 'used' }, call)).rejects.toThrow('Heard label.');
        await expect(fences.unfence('a', 'b', call, 'c')).rejects.toThrow('Heard unfence.');
        await expect(statics.resolve(awkward, { node: awkward, b: '' }, call)).rejects.toThrow('Heard resolve.');
        await expect(statics.resolve('a', {}, call)).rejects.toThrow('Heard resolve.');
        await expect(grants.grant('a', 'alpha', call)).rejects.toThrow('Heard grant.');
        const left = await controller.store.list({ collection: 'tasks', tag: 'work' }, signal);
        expect(left.filter(({ value }) => value.node === CONTROLLER)).toEqual([]);
      });

      it.each([
        ['give another node work', taskOf('work/a', work('beta'))],
        ['give itself work', taskOf('work/a', work('alpha'))],
        ['assign', taskOf('assignment/a/beta', { kind: 'assignment', service: 'a', node: 'beta', wanted: '{}' })],
        ["ask in another's name", taskOf('work/a', request('{"method":"get","node":"beta"}'))],
        ['ask in two names', taskOf('work/a', request('{"method":"get","node":"alpha","node":"beta"}'))],
        ['hide a second name', taskOf('work/a', request('{"method":"get","node":"alpha","\\u006eode":"beta"}'))],
        [
          'show a request to another node',
          objectOf('tasks', 'work/a', request('{"method":"get","node":"alpha"}'), [agentTag('beta')]),
        ],
        ["record another's job", objectOf('tasks', 'job/a', { kind: 'job', node: 'beta' }, ['job'])],
        ["note a group's attempt", objectOf('tasks', 'snapshot-attempts/hg1:a::b', { kind: 'snapshot-attempts' })],
        ...['placement', 'move', 'scratch', 'send', 'member-removals'].map((kind) => [
          `write a record of the kind ${kind}`,
          objectOf('tasks', `${kind}/a`, { kind, node: 'alpha' }),
        ]),
      ])('cannot %s', (_what, task) => refused(create(alpha, 'tasks', task), NOT_ITS_TASK));

      it("cannot answer or withdraw another's, pass its own on, or take a move's name", async () => {
        for (const node of ['alpha', 'beta']) await create(controller, 'tasks', taskOf(`work/${node}`, work(node)));
        const answer = (fields: object) => (task) => {
          Object.assign(task.spec, { state: 'done' }, fields);
          task.metadata.labels = taskOf('work/a', task.spec).metadata.labels;
        };
        await refused(edit(alpha, 'tasks', 'work/beta', answer({})), NOT_ITS_TASK);
        await refused(edit(alpha, 'tasks', 'work/beta', answer({ node: 'alpha' })), NOT_ITS_TASK);
        await refused(edit(alpha, 'tasks', 'work/alpha', answer({ node: 'beta', state: 'pending' })), NOT_ITS_TASK);
        await refused(remove(alpha, 'tasks', 'work/beta'), NOT_ITS_TASK);
        const rekeyed = (task) => [answer({})(task), (task.metadata.annotations[KEY] = 'work/beta')];
        await refused(edit(alpha, 'tasks', 'work/alpha', rekeyed), /keep its kind, its key/);
        await refused(create(alpha, 'tasks', objectOf('tasks', 'move/a', { kind: 'key-draft' })), /keep its kind/);
      });

      it('records a job, even one that another node has left, and cannot cancel that one', async () => {
        const jobs = () => controller.store.list({ collection: 'tasks', tag: 'job' }, signal);
        const recorded = (count: number) =>
          eventually(async () => expect(await jobs()).toHaveLength(count), 30_000, 100);
        const [first, second] = [beta, alpha].map(({ node, store }) => {
          const tracker = new JobTracker({ node, role: 'node' }, 'cluster');
          tracker.open(store);
          return (work: () => Promise<unknown>) =>
            tracker.run({ kind: 'trim', subject: 'volume' }, call, work).then(() => tracker.close());
        });
        await first(async () => {
          await second(() => recorded(2));
          const { key } = (await jobs()).find(({ value }) => value.node === 'beta');
          await refused(
            edit(alpha, 'tasks', key, (job) => (job.spec.state = 'cancelling')),
            NOT_ITS_TASK,
          );
          await refused(remove(alpha, 'tasks', key), NOT_ITS_TASK);
          expect(await remove(beta, 'tasks', key)).toBe(true);
        });
      });

      it('keeps the notes of a snapshot, a copy and a deletion', async () => {
        const nothing = async () => undefined;
        const keys = { read: nothing, add: nothing, delete: nothing, require: async () => ({ passphrases: [] }) };
        const core = { ...coreOf(alpha), keys };
        const attempts = new SnapshotAttempts(core, snapshotName('a'), { list: async () => [] });
        expect(await attempts.run(call, async (attempt) => [{ attempt }])).toHaveLength(1);
        const making = new KeyMaking(core, { name: 'a', request: 'b', origin: 'c' }, call);
        const { metadata } = await making.around(async () => ({
          metadata: { origin: 'c', encryption: await making.prepare('main', { provider: 'main', id: 'c' }) },
        }));
        await deleteWithKey(core, `hv1:${BACKEND}:0123abcd:a`, metadata.encryption, call, nothing);
        const left = await controller.store.list({ collection: 'tasks' }, signal);
        expect(left.filter(({ value }) => value.kind !== 'work')).toEqual([]);
      });
    });

    describe('on stored labels', () => {
      const NOT_ITS_LABELS = /only the volumes that it keeps/;
      const items = new Map();
      const storage = { get: async (ref) => items.get(ref), delete: async (ref) => void items.delete(ref) };
      const labelsOn = ({ store }: Actor, owner?: string) =>
        new StoredLabels(storage, labelRecords(store), 'volume', owner);
      const make = (labels: StoredLabels, ref: string) =>
        labels.make(
          { name: ref, labels: () => ({ contents: 'blank.a', fs: 'ext4' }) },
          async ({ name }) => items.set(ref, { ref, name }).get(ref),
          call,
        );

      it('marks a shared volume as used, and never as blank again', async () => {
        await make(labelsOn(controller), 'shared');
        const labels = labelsOn(alpha);
        await labels.label('shared', { formatting: 'a' }, call);
        await labels.label('shared', { contents: 'used' }, call);
        await refused(labels.label('shared', { contents: 'blank.a' }, call), NOT_ITS_LABELS);
        await refused(labels.label('shared', { fs: 'xfs' }, call), NOT_ITS_LABELS);
        await refused(labels.delete('shared', call), NOT_ITS_LABELS);
        await refused(make(labels, 'another'), NOT_ITS_LABELS);
      });

      it("labels the volumes that it keeps, and not another node's", async () => {
        const [own, posing] = [labelsOn(beta, 'beta'), labelsOn(alpha, 'beta')];
        await make(own, 'kept');
        await own.label('kept', { contents: 'used', transfer: 'a' }, call);
        await refused(posing.label('kept', { contents: 'blank.a' }, call), NOT_ITS_LABELS);
        await refused(posing.delete('kept', call), NOT_ITS_LABELS);
        await own.delete('kept', call);
      });
    });
  });
}
