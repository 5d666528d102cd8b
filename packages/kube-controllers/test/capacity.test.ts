import { createLogger } from '@hawser/sdk';
import { expect, it, jest } from '@jest/globals';
import { eventually } from '../../../test/lab/labs.js';
import { CAPACITIES, SECRETS } from '../src/kinds.js';
import { runCapacity } from '../src/volumes/capacity.js';
import { setUp } from './volume-harness.js';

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
