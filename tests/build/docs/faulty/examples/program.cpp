int main() {
  const int a[] = {1, 2};
  const int b = a[0];
  return b - 1;
}
