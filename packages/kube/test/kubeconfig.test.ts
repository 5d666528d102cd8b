import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it } from '@jest/globals';
import { execa } from 'execa';

const dir = mkdtempSync(join(tmpdir(), 'hawser-kubeconfig-'));
afterAll(() => rmSync(dir, { recursive: true }));

/** Through the bundle, which holds only as much of client-node as it needs. Jest would load the whole library. */
async function namespaceIn(text: string) {
  const kubeconfig = join(dir, 'config');
  writeFileSync(kubeconfig, text);
  const script = `
    import { connectKube } from '@hawser/kube';
    console.log(await connectKube().then(({ namespace }) => namespace, ({ message }) => message));`;
  return (await execa(process.execPath, ['--input-type=module', '-e', script], { env: { KUBECONFIG: kubeconfig } }))
    .stdout;
}

const configFor = (server: string) =>
  JSON.stringify({
    'current-context': 'a',
    clusters: [{ name: 'a', cluster: { server } }],
    contexts: [{ name: 'a', context: { cluster: 'a', namespace: 'storage' } }],
  });

it("takes the context's namespace", async () => {
  expect(await namespaceIn(configFor('https://127.0.0.1:1'))).toBe('storage');
});

it('refuses a cluster without TLS', async () => {
  expect(await namespaceIn(configFor('http://127.0.0.1:1'))).toMatch(/https:.*Set KUBECONFIG/);
});

it('does not quote a kubeconfig that it cannot read', async () => {
  const message = await namespaceIn('users:\n- user: {token: hunter2\n  name: [');
  expect(message).toMatch(/kubeconfig cannot be read/);
  expect(message).not.toContain('hunter2');
});
