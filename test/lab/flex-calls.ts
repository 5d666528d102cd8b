import { join } from 'node:path';
import { expect } from '@jest/globals';

type Run = (
  command: string[],
  options?: object,
) => PromiseLike<{ stdout?: unknown; stderr?: unknown; exitCode?: number }>;

/** An installed Flex driver, called as kubelet calls it. `run` runs a command on its machine. */
export function flexDriver(run: Run, backend: string, flexDir: string, kubeletDir: string) {
  const driver = join(flexDir, `hawser.dev~${backend}`, backend);
  const dirOf = (pod: string) => join(kubeletDir, 'pods', pod, 'volumes', `hawser.dev~${backend}`, 'pv');
  const call = async (...args: (string | object)[]) => {
    const words = args.map((arg) => (typeof arg === 'string' ? arg : JSON.stringify(arg)));
    const { stdout, stderr, exitCode } = await run([driver, ...words], { reject: false });
    const reply = JSON.parse(`${stdout}${stderr}`);
    expect(exitCode).toBe(reply.status === 'Success' ? 0 : 1);
    return reply;
  };
  return {
    driver,
    dirOf,
    call,
    async mount(pod: string, options: object) {
      await run(['mkdir', '-p', dirOf(pod)]);
      return call('mount', dirOf(pod), {
        'kubernetes.io/pod.name': pod,
        'kubernetes.io/pod.namespace': 'shop',
        ...options,
      });
    },
    unmount: (pod: string) => call('unmount', dirOf(pod)),
    inPod: (pod: string, script: string) => run(['sh', '-ec', `cd "$0"; ${script}`, dirOf(pod)]),
  };
}

/** What the Flex driver of every back end must do with a new volume of `size` bytes, whose filesystem can grow online. */
export async function checkFlexCalls(flex: ReturnType<typeof flexDriver>, volumeId: string, size: number) {
  const success = { status: 'Success' };
  const refusal = (pod: string) => ({ status: 'Failure', message: expect.stringContaining(`pod shop/${pod}`) });
  const readOnly = { volumeId, 'kubernetes.io/readwrite': 'ro' };
  expect(await flex.call('init')).toMatchObject({ ...success, capabilities: { attach: false } });

  expect(await flex.mount('writer', { volumeId })).toEqual(success);
  expect(await flex.mount('writer', { volumeId })).toEqual(success);
  expect(await flex.mount('rival', { volumeId })).toEqual(refusal('writer'));
  expect(await flex.mount('reader1', readOnly)).toEqual(refusal('writer'));
  const sizes = [`${2 * size}`, `${size}`];
  expect(await flex.call('expandvolume', { volumeId }, '', ...sizes)).toEqual(success);
  expect(await flex.call('expandfs', { volumeId }, '', flex.dirOf('writer'), ...sizes)).toEqual(success);
  const { stdout: total } = await flex.inPod('writer', 'echo kept >file; df -B1 --output=size . | tail -1');
  expect(Number(total)).toBeGreaterThan(size);
  expect(await flex.unmount('writer')).toEqual(success);
  expect(await flex.unmount('writer')).toEqual(success);

  for (const pod of ['reader1', 'reader2']) expect(await flex.mount(pod, readOnly)).toEqual(success);
  expect(await flex.unmount('reader1')).toEqual(success);
  expect(await flex.mount('rival', { volumeId })).toEqual(refusal('reader2'));
  expect((await flex.inPod('reader2', 'cat file; touch new 2>&1 || true')).stdout).toMatch(/^kept\n.*Read-only/);
  expect(await flex.unmount('reader2')).toEqual(success);
  expect(await flex.mount('rival', { volumeId })).toEqual(success);
  expect(await flex.unmount('rival')).toEqual(success);
}
