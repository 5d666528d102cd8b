import { fileURLToPath } from 'node:url';
import { createLogger } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { type EtcdStoreOptions, openEtcdStore } from '../src/index.js';

const notPem = fileURLToPath(import.meta.url);

it.each<[Partial<EtcdStoreOptions>, RegExp]>([
  [{ endpoints: [] }, /No etcd endpoint/],
  [{ endpoints: ['127.0.0.1'] }, /as HOST:PORT/],
  [{ endpoints: ['root:hunter2@127.0.0.1:1'] }, /^(?!.*hunter2).*as HOST:PORT/],
  [{ endpoints: ['http://127.0.0.1:1'], tls: {} }, /both http:\/\/ and TLS/],
  [{ tls: { certFile: notPem } }, /go together/],
  [{ tls: { caFile: `${notPem}.missing` } }, /ENOENT.*missing/],
  [{ tls: { certFile: notPem, keyFile: notPem } }, /Check that each is PEM/],
])('refuses %j', async (options, message) => {
  const opening = openEtcdStore({ backend: 'a', endpoints: ['127.0.0.1:1'], log: createLogger('silent'), ...options });
  await expect(opening).rejects.toMatchObject({ code: 'InvalidArgument', message: expect.stringMatching(message) });
});
