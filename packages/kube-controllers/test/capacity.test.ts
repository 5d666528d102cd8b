import { createLogger } from '@hawser/sdk';
import { afterEach, expect, it, jest } from '@jest/globals';
import { fakeNodes } from '../../../test/fake-cluster.js';
import { eventually } from '../../../test/lab/labs.js';
import { CAPACITIES, SECRETS } from '../src/kinds.js';
import { runCapacity } from '../src/volumes/capacity.js';
import { setUp } from './volume-harness.js';

afterEach(() => void jest.useRealTimers());

it.each([
  ['login', { token: 'abc' }],
  ['missing', undefined],
  ['${pvc.name}', undefined],
  ['${pv.name}', undefined],
])('asks for the capacity of a class whose Secret is %s with %j', async (name, secrets) => {
  const { context, engine, controller, storageClass, put, all } = setUp();
  put(SECRETS, { metadata: { name: 'login', namespace: 'app' }, data: { token: btoa('abc') } });
  storageClass.volumeBindingMode = 'WaitForFirstConsumer';
  storageClass.parameters = {
    'csi.storage.k8s.io/provisioner-secret-name': name,
    'csi.storage.k8s.io/provisioner-secret-namespace': 'app',
  };
  engine.log = createLogger('silent');
  engine.nodes.watch = async () => undefined;
  controller.capacity = jest.fn(async () => ({ available: 7, largest: 7 }));
  const classes = { get: () => storageClass, list: () => [], onChange: (listener) => listener('c') };

  const ending = new AbortController();
  const running = runCapacity(context, classes, ending.signal);
  await eventually(() => expect(all(CAPACITIES)).toMatchObject([{ capacity: '7' }]), 4000, 10).finally(() =>
    ending.abort(),
  );
  await running;
  expect(controller.capacity.mock.calls[0][1].secrets).toEqual(secrets);
});

it('asks only the node that has changed, and all of them each minute', async () => {
  jest.useFakeTimers({ doNotFake: ['queueMicrotask'] });
  const { context, client, engine, controller, storageClass, all } = setUp();
  storageClass.volumeBindingMode = 'WaitForFirstConsumer';
  const free = { a: 1, b: 2 };
  const nodes = Object.keys(free).map((name) => ({ name, topology: {} }));
  let changed;
  engine.log = createLogger('silent');
  engine.nodes = { ...fakeNodes(nodes), watch: async (listener) => void (changed = listener) };
  client.list = async (kind, { fieldSelector }) =>
    all(kind).filter(({ metadata }) => [undefined, `metadata.name=${metadata.name}`].includes(fieldSelector));
  controller.capacity = async ({ topology }) => ({ available: free[topology['hawser.dev/node']], largest: 1 });
  const classes = { get: () => storageClass, list: () => [storageClass], onChange: () => undefined };
  const after = async (ms) => {
    await jest.advanceTimersByTimeAsync(ms);
    return all(CAPACITIES).map(({ capacity }) => capacity);
  };

  const ending = new AbortController();
  const running = runCapacity(context, classes, ending.signal);
  expect(await after(1000)).toEqual(['1', '2']);
  Object.assign(free, { a: 3, b: 4 });
  changed('b');
  expect([await after(1000), await after(60_000)]).toEqual([
    ['1', '4'],
    ['3', '4'],
  ]);
  nodes.shift();
  changed('a');
  expect(await after(1000)).toEqual(['4']);
  ending.abort();
  await running;
});
