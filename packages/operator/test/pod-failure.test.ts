import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { findPodFailure } from '../src/pod-failure.js';

const { signal } = new AbortController();
let answer;
const driver = createServer((_request, response) => answer(response));
beforeAll(() => once(driver.listen(0, '127.0.0.1'), 'listening'));
afterAll(() => void driver.close());

const podWith = (container) => ({
  metadata: { name: 'p' },
  spec: { nodeName: 'n', containers: [{ ports: [{ containerPort: driver.address().port }] }] },
  status: { podIP: '127.0.0.1', containerStatuses: [container] },
});
const failureOf = (pods, events = []) => findPodFailure({ list: async () => events }, pods, signal);
const crash = { terminated: { message: 'Starting.\nA bad setting.\n' } };

it('asks a running driver, whatever it once crashed of', async () => {
  const pods = [podWith({ started: true, lastState: crash })];
  answer = (response) => response.writeHead(503).end('No module. Load it.\nNo pool.\n');
  expect(await failureOf(pods)).toBe('Pod p on n: No module. Load it. No pool.');
  answer = (response) => response.end('ok\n');
  expect(await failureOf(pods)).toBeUndefined();
  answer = (response) => response.destroy();
  expect(await failureOf(pods)).toMatch(/cannot reach .*hawser doctor/);
});

it('names a crash before a pod that has no node', async () => {
  const spare = { metadata: { name: 's' }, status: { conditions: [{ reason: 'Unschedulable', message: 'No node.' }] } };
  expect(await failureOf([spare, podWith({ lastState: crash })])).toBe('Pod p on n: A bad setting.');
  expect(await failureOf([spare])).toBe('Pod s: No node.');
});

it('takes the latest failed mount from the Events, and adds the remedy', async () => {
  const event = (lastTimestamp, volume, cause) => ({
    lastTimestamp,
    message: `MountVolume.SetUp failed for volume "${volume}" : ${cause}`,
  });
  const events = [event('1', 'files', 'a slow cache'), event('2', 'kubelet', '/k is not a directory')];
  expect(await failureOf([podWith({ state: { waiting: { reason: 'ContainerCreating' } } })], events)).toBe(
    `Pod p on n: Its volume "kubelet" cannot be mounted: /k is not a directory. Set kubeletDir to kubelet's --root-dir.`,
  );
});
