int host_product(signed char a, signed char b);

int main(void) {
    return host_product(-128, 127) == -128 * 127 ? 0 : 1;
}
