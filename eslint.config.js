import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import tseslint from 'typescript-eslint';

/** Which of Hawser's packages each one may import. The cli may import any. */
const BOUNDARIES = {
  sdk: [],
  'backend-local': ['sdk'],
  'backend-ceph': ['sdk'],
  'backend-zfs': ['sdk'],
  'backend-nfs': ['sdk'],
  'keys-vault': ['sdk'],
  'frontend-csi': ['sdk'],
  'frontend-flex': ['sdk'],
  kube: ['sdk'],
  'store-etcd': ['sdk'],
  'kube-controllers': ['sdk', 'kube'],
  operator: ['sdk', 'kube', 'kube-controllers'],
  driver: ['sdk', 'frontend-csi', 'frontend-flex', 'kube', 'kube-controllers', 'store-etcd'],
};

function boundary(name, allowed) {
  const patterns = [
    {
      regex: `^@hawser/${allowed.length > 0 ? `(?!(${allowed.join('|')})(/|$))` : ''}`,
      message: `${name} may import ${allowed.join(' and ') || 'no other package'}, and nothing else.`,
    },
    { regex: '^(\\.\\./)+[^/.]+/(src|dist)/', message: 'Import another package by its name.' },
  ];
  if (name === 'sdk') patterns.push({ group: ['@grpc/*', '@kubernetes/*'], message: 'The sdk knows no protocol.' });
  return { files: [`packages/${name}/src/**`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
}

export default defineConfig(
  globalIgnores(['**/dist/', '**/generated/']),
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    files: ['**/*.{js,cjs}'],
    languageOptions: { globals: { URL: 'readonly', console: 'readonly', process: 'readonly' } },
  },
  {
    files: ['**/*.cjs'],
    languageOptions: { globals: { require: 'readonly', __dirname: 'readonly' } },
    rules: { '@typescript-eslint/no-require-imports': 'off' },
  },
  {
    files: ['packages/*/src/**/*.ts'],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      // Injection tokens are abstract classes that serve as interfaces, so a plain object may stand for one.
      '@typescript-eslint/no-unsafe-class-instance-assignment': 'off',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreVoidReturningFunctions: true }],
    },
  },
  Object.entries(BOUNDARIES).map(([name, allowed]) => boundary(name, allowed)),
);
