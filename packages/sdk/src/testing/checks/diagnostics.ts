import { diagnoseBackend } from '../../engine/diagnosis.js';
import { messageOf } from '../../errors.js';
import { Breach, ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { UNREACHABLE } from '../effects/outages.js';
import { comparableFields } from './volumes.js';

export const diagnosticChecks: readonly Check[] = [
  {
    id: 'diagnostics/findings',
    promise: 'diagnose() works without start(), changes no volume, and gives a remedy for whatever is wrong.',
    remedy: 'Have diagnose() open and close what it needs, and turn each error into a finding.',
    async run(context) {
      const { harness } = context;
      context.ability('diagnostics');
      const volume = await context.createDirectly();
      const findings = await harness
        .callBackend(({ signal }) => diagnoseBackend(harness.engineOptions, signal))
        .catch((error: unknown) => {
          throw new Breach(`Without start(): ${messageOf(error)}`);
        });
      for (const { check, status, remedy } of findings) {
        ensure(status === 'ok' || remedy, `The ${status} of "${check}" has no remedy.`, 'Say what to do about it.');
      }
      const after = await context.find(volume.ref);
      const remedy = 'Only look. `hawser doctor` runs beside a driver that serves volumes.';
      ensureSame('A volume afterwards', after && comparableFields(after), comparableFields(volume), remedy);
    },
  },
  {
    id: 'diagnostics/setup',
    promise: 'checkSetup() does not depend on a server being up.',
    remedy: 'Ask the server only in diagnose(). Otherwise its outage makes every pod unready, and halts a rollout.',
    async run(context) {
      const { harness } = context;
      if (!context.ability('diagnostics').checkSetup) skip('The back end has no checkSetup().');
      const failures = (): Promise<string[]> =>
        harness.callBackend(async (call) => {
          const findings = (await harness.part('diagnostics').checkSetup?.(call)) ?? [];
          return findings.filter(({ status }) => status === 'failure').map(({ check }) => check);
        }, {});
      const usual = await failures();
      await harness.restart();
      const during = await UNREACHABLE.during(failures, () => undefined).catch(messageOf);
      ensureSame(`What fails while ${UNREACHABLE.what}`, during, usual);
    },
  },
];
