import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { folderBehindLink } from '../src/monitoring/kubelet-link.js';

const node = mkdtempSync(join(tmpdir(), 'hawser-link-'));
afterAll(() => rmSync(node, { recursive: true }));

it("sees through MicroK8s's link, and takes a plain folder as it is", async () => {
  symlinkSync('/var/snap/microk8s/common/var/lib/kubelet', join(node, 'microk8s'));
  mkdirSync(join(node, 'plain'));
  expect(await folderBehindLink('/microk8s', node)).toBe('/var/snap/microk8s/common/var/lib/kubelet');
  expect(await folderBehindLink('/plain', node)).toBeUndefined();
});

it('minds another link only if kubelet was given its target', async () => {
  symlinkSync('k0s/kubelet', join(node, 'kubelet'));
  expect(await folderBehindLink('/kubelet', node)).toBeUndefined();

  const kubelet = execa('sh', ['-c', 'echo up; read line', 'kubelet', '--root-dir=/k0s/kubelet/'], { reject: false });
  await new Promise((resolve) => kubelet.stdout.once('data', resolve));
  const found = await folderBehindLink('/kubelet', node).finally(() => kubelet.stdin.end());
  await kubelet;
  expect(found).toBe('/k0s/kubelet');
});
