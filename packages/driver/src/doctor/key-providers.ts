import { type Finding, type Logger, backgroundCall } from '@hawser/sdk';
import { KeyProvidersFile } from '../key-providers.js';
import { ok, runCheck } from './findings.js';

/** The engine's ids are random, so no key has this one. */
const UNUSED_KEY = '0'.repeat(32);

/** A wrong file keeps the driver from starting, which is a failure. A provider that is down stops only its own volumes. */
export async function checkKeyProviders(path: string, log: Logger): Promise<readonly Finding[]> {
  const reachable: Promise<Finding[]>[] = [];
  const file = await runCheck(
    'key providers',
    'Correct the file. Hawser does not start with it as it is.',
    async () => {
      const openers = await new KeyProvidersFile(path).read();
      for (const [id, open] of openers) {
        const [check, provider] = [`key provider ${id}`, await open()];
        const remedy = 'Until that is fixed, its volumes cannot be created, mounted or deleted here.';
        const reading = runCheck(check, remedy, async (signal) => {
          await provider.read(UNUSED_KEY, backgroundCall(log, signal));
          return [ok(check, 'It answers, and lets Hawser read keys.')];
        });
        reachable.push(reading.then((findings) => findings.map(atWorstWarning)));
      }
      return [ok('key providers', `${path} has ${openers.size}.`)];
    },
  );
  return [...file, ...(await Promise.all(reachable)).flat()];
}

function atWorstWarning(finding: Finding): Finding {
  return finding.status === 'failure' ? { ...finding, status: 'warning' } : finding;
}
